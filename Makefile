# Each target installs what it needs. ARGS goes to the command: make test ARGS="-k refund".
PY := .venv/bin/python
INSTALL := sh scripts/with-python.sh scripts/install.py
# The tests and the drill start Python hundreds of times, and each would compile the whole project.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test oscar lint bench drill messages

demo: install
	@exec .venv/bin/cuadre demo $(ARGS)

install:
	@$(INSTALL) servers

test:
	@$(INSTALL) dev servers browser
	@exec $(PY) -m pytest -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

# Oscar is no dependency of Cuadre, so its shop has a virtual environment of its own.
oscar:
	@$(INSTALL) dev servers browser
	@test -x .venv/oscar/bin/pip || $(PY) -m venv --clear .venv/oscar
	.venv/oscar/bin/python -m pip install --quiet --disable-pip-version-check \
		--requirement clients/oscar/tests/requirements.txt ./clients/python ./clients/oscar
	@exec $(PY) -m pytest -c pyproject.toml clients/oscar/tests $(ARGS)

lint:
	@$(INSTALL) dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) .venv/bin/lint-imports
	$(PY) scripts/check_migrations.py

bench: install
	@exec $(PY) -m benchmarks $(ARGS)

drill:
	@$(INSTALL) dev servers
	@exec $(PY) -m sandbox.drill $(ARGS)

# Collects the buyers' texts into payments/locale/ and compiles them. Only this needs GNU gettext.
messages: install
	$(PY) -m django makemessages --settings tests.settings --all --no-location --no-wrap --no-obsolete --ignore sandbox --ignore tests
	$(PY) -m django compilemessages --settings tests.settings --ignore .venv
