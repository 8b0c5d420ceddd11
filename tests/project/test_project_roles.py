"""Which files are tests, and which folder an example speaks for."""

import pytest

CALLS_ITS_TEST = "def test_net():\n    pass\nif __name__ == '__main__':\n    test_net()\n"


@pytest.mark.parametrize(
    ("file", "text", "is_test"),
    [
        ("tests/helpers.py", "", True),
        ("pkg/test/data.py", "", True),
        ("conftest.py", "", True),
        ("testing/test_data.py", "", True),
        ("testing/fakes.py", "", False),
        ("test_data.py", "import pytest\n", True),
        ("data_test.py", "from unittest import TestCase\n", True),
        ("test_data.py", "def test_sizes(tmp_path):\n    pass\n", True),
        ("test_net.py", CALLS_ITS_TEST, False),
        ("test_net.py", f"def test_image(image):\n    pass\n{CALLS_ITS_TEST}", False),
        ("test_net.py", f"def test_sizes():\n    pass\n{CALLS_ITS_TEST}", True),
        ("latest.py", "import pytest\n", False),
        ("contest/fit.py", "", False),
    ],
)
def test_a_test_speaks_for_no_other_code(database, file, text, is_test):
    assert (database({file: text}).plan[file].speaks_for is None) == is_test


def test_a_file_that_real_code_imports_is_no_test(database):
    files = {"test_net.py": "def test_net():\n    pass\n", "fit.py": "import test_net\n"}
    assert database(files).plan["test_net.py"].speaks_for == ""


def test_an_example_speaks_for_its_innermost_folder_of_examples(database):
    file = "examples/vision/demo/more/run.py"
    assert database({file: ""}).plan[file].speaks_for == "examples/vision/demo/"
