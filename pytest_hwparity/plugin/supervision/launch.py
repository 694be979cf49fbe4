"""The script that a supervised child runs: launch.py ORDER_FD.

It imports this package only after pytest has, which would otherwise warn that it cannot rewrite it.
"""

import faulthandler
import gc
import json
import os
import sys
import traceback
from typing import Any

_RARELY = 500_000


def main() -> None:
    # Importing torch makes a million objects that live for ever. Looking for garbage among them, as they
    # are made and again at exit, would take a third of a short run.
    usual, *older = gc.get_threshold()
    gc.set_threshold(_RARELY, *older)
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
        child: Any = None

        @pytest.hookimpl(tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: Any) -> None:
            from pytest_hwparity.plugin.supervision.child import Child

            self.child = Child(early_config, order, measurement)
            early_config.pluginmanager.register(self.child)

        def pytest_collection_finish(self) -> None:
            gc.freeze()
            if gc.get_threshold()[0] == _RARELY:
                gc.set_threshold(usual, *older)

    attach, raised = Attach(), False
    try:
        status = pytest.main(order["args"], plugins=[*order["plugins"], attach])
    except BaseException as error:
        if not (attach.child and attach.child.concluding):
            raise
        # This is a plugin's verdict, and says nothing of the device.
        status, raised = 1, True
        if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
            status, raised = int(error.code or 0), bool(error.code)
        else:
            traceback.print_exc(limit=-3)
    catch_crashes()  # pytest has turned it off, and libraries often crash at exit
    if any(kind.__name__ == "nb_func" for kind in object.__subclasses__()):
        gc.unfreeze()  # nanobind, which Triton is built with, would report what is frozen as leaked
    if measurement:
        measurement.save()
    if not (attach.child and attach.child.concluding):
        sys.exit(status)
    attach.child.send("concluded", *attach.child.concluding.conclusion(int(status), raised))


if __name__ == "__main__":
    main()
