"""The script that a supervised child runs: launch.py ORDER_FD.

It imports this package only after pytest has, which would otherwise warn that it cannot rewrite it.
"""

import faulthandler
import json
import os
import sys
from typing import Any


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        order = json.load(file)
    sys.path[:], sys.argv[:] = order["path"], order["argv"]
    for descriptor in (order["channel"], order["stack"]):
        os.set_inheritable(descriptor, False)

    def catch_crashes() -> None:
        faulthandler.enable(order["stack"])

    catch_crashes()
    faulthandler.register(order["stack_signal"], order["stack"])

    measurement = None
    if order["coverage"]:
        import coverage

        measurement = coverage.Coverage(**order["coverage"])
        measurement.set_option("run:disable_warnings", ["no-data-collected", "module-not-imported"])
        measurement.start()

    import pytest

    class Attach:
        @pytest.hookimpl(tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: Any) -> None:
            from pytest_hwparity.plugin.supervision.child import Child

            early_config.pluginmanager.register(Child(early_config, order, measurement))

    code = pytest.main(order["args"], plugins=[*order["plugins"], Attach()])
    catch_crashes()  # pytest has turned it off, and libraries often crash at exit
    if measurement:
        measurement.save()
    # Failed tests have been reported already. Anything worse is news.
    sys.exit(code if code in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR) else 0)


if __name__ == "__main__":
    main()
