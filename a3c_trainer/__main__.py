"""`python -m a3c_trainer`, and the file that every process of a run is started from."""

import sys

if __name__ == "__main__":
    if not __package__:
        # Started by path: use the copy of the package that this file is in, which is the parent
        # process's. Changing sys.path instead would also change what the user's imports find.
        import importlib.util
        import os

        location = os.path.join(os.path.dirname(__file__), "__init__.py")
        spec = importlib.util.spec_from_file_location("a3c_trainer", location)
        assert spec and spec.loader
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])

    from a3c_trainer.commands.main import main

    main()
