"""Times vdb beside its peers. A suite is a module in suites/ with a function `run(bench)`.

A ratio is the peer's time over vdb's, so above 1 vdb is faster.
"""

import argparse
import importlib
import json
import sys
import traceback
from pathlib import Path

import pytest

from driver import Bench


def main() -> int:
    known = sorted(path.stem for path in Path(__file__).with_name("suites").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"among {', '.join(known)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each suite's default size")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender; the median is shown")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite {', '.join(unknown)}; choose among {', '.join(known)}")

    results, failed = {}, []
    for name in arguments.suites or known:
        print(name, flush=True)
        bench = Bench(arguments.scale, arguments.repeats)
        try:
            with bench.cleanup:
                importlib.import_module(f"suites.{name}").run(bench)
            if bench.disagreements:
                failed.append(name)
        except pytest.skip.Exception as reason:
            print(f"  skipped: {reason}")
        except Exception:
            traceback.print_exc()
            failed.append(name)
        results[name] = bench.results
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
