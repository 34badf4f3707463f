"""python -m hone: serves rewards and an environment, for a spec's `address`."""

from __future__ import annotations

import argparse
import functools
import signal
import sys

from hone.addresses import is_loopback
from hone.environments import Environment
from hone.failures import raised
from hone.loading import load
from hone.rewards import Reward
from hone.server import Server


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m hone", description="Serves rewards and an environment to hone."
    )
    parser.add_argument("--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="default: a free port")
    parser.add_argument("--insecure", action="store_true", help="allow an address that is not loopback")
    parser.add_argument("--reward", action="append", default=[], metavar="MODULE.FUNCTION")
    parser.add_argument("--environment", metavar="MODULE.CLASS")
    parser.add_argument("--tool", action="append", default=[], metavar="MODULE.FUNCTION")
    args = parser.parse_args()
    host = args.listen.rpartition(":")[0]
    if not args.insecure and not is_loopback(host):
        parser.error(f"{args.listen} is not a loopback HOST:PORT; pass --insecure if you trust that network")
    if not (args.reward or args.environment or args.tool):
        parser.error("name a --reward, an --environment or a --tool")
    if len({path.rpartition(".")[2] for path in args.reward}) < len(args.reward):
        parser.error("two rewards have the same name")

    server = Server()
    try:
        for path in args.reward:
            server.rewards.makers[path.rpartition(".")[2]] = functools.partial(Reward, load(path))
        if args.environment or args.tool:
            factory = load(args.environment) if args.environment else None
            server.environments.makers[""] = functools.partial(Environment, factory, [*map(load, args.tool)])
        port = server.listen(args.listen)
    except Exception as error:
        parser.exit(2, f"python -m hone: {raised(error).message}\n")
    print(f"listening on {host}:{port}", file=sys.stderr, flush=True)
    server.run(signal.SIGINT, signal.SIGTERM)


if __name__ == "__main__":
    main()
