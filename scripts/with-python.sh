#!/bin/sh
# Runs its arguments with a Python that is new enough. Set PYTHON to choose one.
for python in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        exec "$python" "$@"
    fi
    [ -z "${PYTHON:-}" ] || break
done
echo "Cuadre needs Python 3.11 or newer${PYTHON:+, which $PYTHON is not}." >&2
echo "Install one, or name it: make demo PYTHON=/path/to/python3.11" >&2
exit 1
