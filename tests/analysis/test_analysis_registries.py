"""Registries of any size, through the cache, and when only the registered file is checked."""

from torchmp_lint import Settings, check

MAIN = """import sys
from torch.utils.data import DataLoader
from table import TABLE
if __name__ == "__main__":
    list(DataLoader(TABLE[sys.argv[1]](), num_workers=2))
"""
TABLE = """TABLE = {}
def register(cls):
    TABLE[cls.__name__] = cls
    return cls
"""
HEADER = "from torch.utils.data import Dataset\nfrom table import register\n"


def member(number, value="lambda x: x"):
    return f"@register\nclass Set{number}(Dataset):\n    def __init__(self):\n        self.scale = {value}\n"


def test_every_member_of_a_large_registry_is_reported(write):
    root = write({"main.py": MAIN, "table.py": TABLE, "sets.py": HEADER + "".join(map(member, range(200)))})
    findings = check([root], Settings(jobs=1)).findings
    assert [(each.code, each.severity) for each in findings] == [("TMP202", "error")] * 200


def test_a_new_member_is_seen_through_the_cache_when_only_its_file_is_checked(write):
    root = write({"main.py": MAIN, "table.py": TABLE, "first.py": HEADER + member(1, "abs")})
    assert not check([root]).findings
    (root / "second.py").write_text(HEADER + member(2))
    assert [(each.code, each.severity) for each in check([root / "second.py"]).findings] == [
        ("TMP202", "error")
    ]


def test_a_candidate_is_named_and_its_loader_is_still_not_followed(write):
    main = MAIN.replace("from table import TABLE", "from elsewhere import TABLE")
    result = check([write({"main.py": main, "table.py": TABLE, "sets.py": HEADER + member(1)})])
    [finding] = result.findings
    assert finding.severity == "warning"
    assert finding.message.endswith("if the loader's unknown dataset is a `Set1`")
    assert [boundary.location.line for boundary in result.unfollowed] == [5]
