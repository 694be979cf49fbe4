import json

from pytest_hwparity.cli import main


def test_it_lists_devices_and_says_why_a_family_is_absent(suite, capsys):
    suite.install_family("needy", "no_such_library:Device")
    assert main(["devices", "toy", "needy"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "toy:0 (stand-in): a test double, toy 1.0",
        "toy:1 (stand-in): a test double, toy 1.0",
        "needy is absent: no_such_library is not installed; the needy family needs it "
        "(pip install no_such_library)",
    ]


def test_json(suite, capsys):
    suite.install_family("needy", "no_such_library:Device")
    assert main(["devices", "--json", "CPU", "needy"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [device["id"] for device in found["devices"]] == ["cpu:0"]
    assert list(found["absent"]) == ["needy"]


def test_an_unknown_family_is_unusable_input(capsys):
    assert main(["devices", "tpu"]) == 2
    assert "unknown family 'tpu'; choose from cpu" in capsys.readouterr().err
