#!/usr/bin/env python3
"""Time the peers, and optionally our implementation, on the same inputs. See README.md."""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatch
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from protocol import Case, CaseDirectory, Peer, Timing, Workload
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
MANIFEST = HERE.parent.parent / "Cargo.toml"
BENCH = ["cargo", "bench", "-q", "--manifest-path", str(MANIFEST), "--bench", "peers"]
OURS = shlex.join([*BENCH, "--"])
TIMEOUT_SECONDS = 300
THREAD_VARIABLES = [f"{x}_NUM_THREADS" for x in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")]
KERNEL_OVERRIDES = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]
# glibc keeps freed memory, so that no job is charged for page faults after its warm-up.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33), "MALLOC_ARENA_MAX": "1"}


@dataclass
class Measurement:
    name: str
    handwritten: bool = False
    seconds: float | None = None
    value: float | None = None
    deficit: float | None = None
    problem: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Row:
    case: Case
    peers: list[Measurement]
    ours: Measurement | None
    reference: float | None
    tolerance: float

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.case.workload]

    @property
    def fastest(self) -> Measurement | None:
        sound = [peer for peer in self.peers if not peer.problem]
        return min(sound, key=lambda peer: peer.seconds or math.inf, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours: above 1, ours is faster."""
        if self.ours and self.ours.seconds and self.fastest and self.fastest.seconds:
            return self.fastest.seconds / self.ours.seconds
        return None

    @property
    def everyone(self) -> list[Measurement]:
        return [*self.peers, self.ours] if self.ours else self.peers

    def problems(self, min_ratio: float | None) -> list[str]:
        found = [f"{m.name}: {m.problem}" for m in self.everyone if m.problem]
        has_peers = bool(self.workload.peers)
        if min_ratio is not None and has_peers and (self.ratio is None or self.ratio < min_ratio):
            found.append(f"ratio {self.ratio or math.nan:.2f} falls short of {min_ratio}")
        return [f"{self.case.name}: {text}" for text in found]


def stream(seed: int, case: Case) -> np.random.Generator:
    """A generator that does not depend on which other cases are selected."""
    return np.random.default_rng([seed, zlib.crc32(case.name.encode())])


def jittered(case: Case, seed: int) -> Case:
    rng = stream(seed, case)

    def nearby_odd(size: int) -> int:
        reach = max(2, int(0.08 * size))
        window = range(max(3, size - reach), size + reach + 1)
        return int(rng.choice([n for n in window if n % 2 and n != size]))

    def draw(name: str, size: int) -> int:
        if name == "side":  # A checkerboard needs an even torus.
            return 2 * nearby_odd(size // 2)
        return size if size == 1 else nearby_odd(size)

    return replace(case, sizes={name: draw(name, size) for name, size in case.sizes.items()})


@cache
def rust_binary(work: Path) -> Path:
    """Build a copy of `rust/`, so that no lock file or build output lands beside the source."""
    package = work / "rust"
    shutil.copytree(HERE / "rust", package, dirs_exist_ok=True)
    command = ["cargo", "build", "--release", "--quiet", "--target-dir", "target"]
    env = {**os.environ, "RUSTFLAGS": "-C target-cpu=native"}
    subprocess.run(command, cwd=package, env=env, check=True)
    return package / "target" / "release" / "rust-peers"


def launch(result: Measurement, command: Sequence[str], directory: CaseDirectory) -> Measurement:
    """Run `command CASE_DIR` on the case's share of processors and record what it prints."""
    case = directory.case
    env = {name: text for name, text in os.environ.items() if name not in KERNEL_OVERRIDES}
    env |= dict.fromkeys(THREAD_VARIABLES, str(case.threads)) | ALLOCATOR
    env |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": str(int(case.dtype == "f64"))}
    env.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")

    def pin() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-case.threads :])

    try:
        done = subprocess.run(
            [*command, str(directory.path)],
            env=env,
            preexec_fn=pin if hasattr(os, "sched_setaffinity") else None,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        )
        report = json.loads(done.stdout.strip().rpartition("\n")[2])
        seconds, value = float(report.pop("seconds")), report.pop("value")
        if not 0 < seconds < math.inf:
            raise ValueError(f"seconds is {seconds}")
        value = None if value is None else float(value)
        return replace(result, seconds=seconds, value=value, details=report)
    except subprocess.CalledProcessError as error:
        tail = " | ".join(error.stderr.strip().splitlines()[-3:])
        return replace(result, problem=f"exit status {error.returncode}: {tail}")
    except (subprocess.TimeoutExpired, OSError) as error:
        return replace(result, problem=str(error))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        return replace(result, problem=f"unusable report: {error!r}")


def run_case(case: Case, peers: list[Peer], args: argparse.Namespace) -> Row:
    workload = WORKLOADS[case.workload]
    directory = CaseDirectory(args.work / "cases" / case.name)
    directory.write(case, workload.generate(case, stream(case.seed, case)))

    def command(peer: Peer) -> list[str]:
        if peer.prepare is None:
            return [str(rust_binary(args.work))]
        return [sys.executable, "-B", str(HERE / "run_peer.py"), peer.name]

    results = [launch(Measurement(p.name, p.handwritten), command(p), directory) for p in peers]
    ours = launch(Measurement("ours"), shlex.split(args.ours), directory) if args.ours else None

    values = [r.value for r in results if r.value is not None and math.isfinite(r.value)]
    reference: float | None
    if workload.is_default_fit:
        reference = ours.details.get("reference") if ours else None
    elif workload.exact:
        reference = workload.exact(directory)
    else:
        reference = statistics.median(values) if values else None
    row = Row(case, results, ours, reference, workload.tolerance(case))
    if workload.is_default_fit:
        check_deficit(row)
    else:
        check_agreement(row)
    return row


def check_agreement(row: Row) -> None:
    """Record a problem for each value that is not within `row.tolerance` of `row.reference`."""
    reference = row.reference
    scale = 1.0 if row.workload.is_absolute else abs(reference or 0.0)
    for result in row.everyone:
        if result.problem or (result.value is None and result is not row.ours):
            continue
        if result.value is None or reference is None:
            result.problem = "no pair of values to compare"
        elif not abs(result.value - reference) <= row.tolerance * scale:
            result.problem = f"value {result.value} is not within {row.tolerance:g} of {reference}"


def check_deficit(row: Row) -> None:
    """Record each value's deficit, and a problem if ours exceeds `row.tolerance`."""
    for result in row.everyone:
        if isinstance(row.reference, int | float) and result.value is not None:
            deficit = row.reference - result.value
            result.deficit = deficit if math.isfinite(deficit) else None
    ours = row.ours
    if ours is None or ours.problem:
        return
    if ours.deficit is None:
        ours.problem = f"value {ours.value} and reference {row.reference!r} must be finite numbers"
    elif ours.deficit > row.tolerance:
        ours.problem = f"deficit {ours.deficit:.2f} exceeds the tolerance of {row.tolerance:g} nats"


def cell(result: Measurement) -> str:
    time_ms = "failed" if result.seconds is None else f"{1e3 * result.seconds:.4g}"
    mark = "!" if result.problem else "?" if result.value is None else ""
    return f"{result.name}{'*' * result.handwritten} {time_ms}{mark}"


def format_deficits(row: Row) -> str:
    def format_deficit(result: Measurement) -> str:
        return f"{result.name} {'-' if result.deficit is None else f'{result.deficit:z.1f}'}"

    if row.ours is None or row.ours.deficit is None:
        return ""
    ours = f"{format_deficit(row.ours)}{'!' if row.ours.problem else ''} (max {row.tolerance:g})"
    return f"deficit in nats: {', '.join([ours, *map(format_deficit, row.peers)])}"


def table_line(row: Row) -> str:
    peers = sorted(row.peers, key=lambda peer: (bool(peer.problem), peer.seconds or math.inf))
    ours = cell(row.ours).removeprefix("ours ") if row.ours else "-"
    ratio = "-" if row.ratio is None else f"{row.ratio:.2f}"
    peer_times = ", ".join(map(cell, peers)) if row.workload.peers else "no peer"
    line = f"{row.case.name:<26}{ours:>9}{ratio:>8}  {peer_times:<24}{format_deficits(row)}"
    return line.rstrip()


def print_mean_ratios(rows: Sequence[Row]) -> None:
    for label, is_default_fit in (("except default-*", False), ("default-*", True)):
        group = [row for row in rows if row.workload.is_default_fit == is_default_fit]
        if ratios := [row.ratio for row in group if row.ratio]:
            mean = statistics.geometric_mean(ratios)
            print(f"geometric mean of the ratios ({label}): {mean:.2f}")


def versions() -> dict[str, str]:
    """The installed versions of the packages pinned in requirements.txt."""
    lines = (HERE / "requirements.txt").read_text().splitlines()
    pinned = {line.partition("==")[0] for line in lines if "==" in line}
    return {d.name: d.version for d in metadata.distributions() if d.name in pinned}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ours", metavar="COMMAND", default=OURS, help="run as `COMMAND CASE_DIR`; '' for none")
    add("--only", metavar="NAME", action="append", help="cases by prefix or glob (repeatable)")
    add("--skip-peer", metavar="NAME", action="append", default=[], help="(repeatable)")
    add("--libraries", action="store_true", help="skip hand-written peers where a library runs")
    add("--slow", action="store_true", help="include the peers that are far from the lead and slow")
    add("--threads", type=int, choices=(1, 2), default=1)
    add("--seed", type=int, default=0, help="seed of the data and the initial parameters")
    add("--jitter", metavar="SEED", type=int, help="draw nearby odd sizes")
    add("--time-scale", metavar="X", type=float, default=1.0, help="scale the time spent repeating")
    add("--min-ratio", metavar="R", type=float, help="fail unless ours is R times as fast")
    add("--json", metavar="FILE", type=Path, help="also write every measurement here")
    add("--work", metavar="DIR", type=Path, default=Path(tempfile.gettempdir()) / "goal-peers")
    add("--list", action="store_true", help="print the cases and stop")
    args = parser.parse_args()
    if args.min_ratio is not None and not args.ours:
        parser.error("--min-ratio needs --ours")
    args.work = args.work.resolve()
    return args


def select_cases(args: argparse.Namespace) -> list[Case]:
    cases = [case for workload in WORKLOADS.values() for case in workload.cases]
    patterns = [f"{name}*" for name in args.only or [""]]
    for pattern in patterns:
        if not any(fnmatch(case.name, pattern) for case in cases):
            sys.exit(f"no case matches {pattern}; see --list")
    cases = [case for case in cases if any(fnmatch(case.name, p) for p in patterns)]
    if args.jitter is not None:
        cases = [jittered(case, args.jitter) for case in cases]
    timing = Timing(
        min_seconds=Timing.min_seconds * args.time_scale,
        max_seconds=Timing.max_seconds * args.time_scale,
    )
    return [replace(case, threads=args.threads, seed=args.seed, timing=timing) for case in cases]


def select_peers(case: Case, args: argparse.Namespace) -> list[Peer]:
    peers = WORKLOADS[case.workload].peers
    chosen = [peer for peer in peers if peer.applies(case) and peer.name not in args.skip_peer]
    chosen = [peer for peer in chosen if args.slow or not peer.slow(case)]
    libraries = [peer for peer in chosen if not peer.handwritten]
    return libraries if args.libraries and libraries else chosen


def main() -> int:
    args = parse_arguments()
    cases = select_cases(args)
    if args.list:
        for case in cases:
            print(f"{case.name:<26}{case.dtype} {case.iterations:>6} x {case.sizes} {case.hyper}")
        return 0

    if args.ours == OURS:  # Build now, on every processor and outside the time limit.
        subprocess.run([*BENCH, "--no-run"], check=True)
    start = time.perf_counter()
    print(f"{'case':<26}{'ours':>9}{'ratio':>8}  peers, fastest first (all times in ms)")
    rows = []
    for case in cases:
        rows.append(run_case(case, select_peers(case, args), args))
        print(table_line(rows[-1]), flush=True)
    elapsed = time.perf_counter() - start

    blas = sorted({k for row in rows for p in row.peers for k in p.details.get("blas", [])})
    problems = [text for row in rows for text in row.problems(args.min_ratio)]
    print("\n* hand-written   ? value not checked   ! failed or disagrees")
    print_mean_ratios(rows)
    print(f"threads: {args.threads}   BLAS: {'; '.join(blas)}   elapsed: {elapsed:.0f} s")
    for text in problems:
        print(f"PROBLEM {text}")
    if args.json:
        records = [
            {**asdict(row), "fastest": row.fastest and row.fastest.name, "ratio": row.ratio}
            for row in rows
        ]
        summary = {"versions": versions(), "blas": blas, "problems": problems, "rows": records}
        args.json.write_text(json.dumps(summary, indent=1) + "\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
