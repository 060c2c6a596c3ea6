from contextlib import ExitStack

import pytest
from reviewing import Tab, served


@pytest.fixture
def open_tab(browser):
    trouble = []
    with ExitStack() as contexts:

        def open_tab(address, width=1280, height=900, **options):
            context = browser.new_context(viewport={"width": width, "height": height}, **options)
            return Tab(contexts.enter_context(context), address, trouble)

        yield open_tab
    assert not trouble


@pytest.fixture
def address(lib):
    with served("lib") as address:
        yield address


@pytest.fixture
def tab(address, open_tab):
    return open_tab(address)
