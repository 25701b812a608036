pytest_plugins = [
    "tests.fixtures.database",
    "tests.fixtures.world",
    "tests.fixtures.monitoring",
    "tests.fixtures.console",
    "tests.fixtures.cases",
    "tests.fixtures.finance",
]
