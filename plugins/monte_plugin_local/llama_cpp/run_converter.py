"""A script that runs llama.cpp's converter, given with its arguments, and prints as JSON why it failed."""

import contextlib
import json
import runpy
import sys
import traceback
from pathlib import Path


def main() -> None:
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            runpy.run_path(sys.argv[0], run_name="__main__")
    except (Exception, SystemExit) as raised:
        traceback.print_exc()
        error = raised.__context__ or raised if isinstance(raised, SystemExit) else raised
        functions = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        lacks = None
        if isinstance(error, NotImplementedError) and "get_model_class" in functions:
            lacks = "architecture"
        elif isinstance(error, NotImplementedError) and "set_vocab" in functions:
            lacks = "tokenizer"
        print(json.dumps({"lacks": lacks, "error": f"{type(error).__name__}: {str(error)[:300]}"}))
        sys.exit(1)


if __name__ == "__main__":
    main()
