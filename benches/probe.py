"""`sandbox test` against one launch, and how `sandbox scan` grows with its config."""

from __future__ import annotations

from pathlib import Path

from harness import QUICK, Bench, interleave, report, spawner


def scan(bench: Bench, entries: int) -> list[str]:
    """The command that scans `entries` files, each of which exists and is audited."""
    directory = Path(f"files-{entries}")
    directory.mkdir()
    lines = ["custom_paths:", "  audit:"]
    for number in range(entries):
        (directory / str(number)).touch()
        lines += [f"    - path: {directory}/{number}", f"      label: file_{number}"]
    config = directory.with_suffix(".yaml")
    config.write_text("\n".join(lines))
    return [bench.sandbox, "scan", "--tasksets=none", f"--config={config}", "--output_path=-"]


def main() -> None:
    bench = Bench()
    launch = spawner([bench.sandbox, "run", "--", "true"])
    test, one = interleave([spawner([bench.sandbox, "test"]), launch], 50)
    report("sandbox test / one launch", test, one, 100)

    many = 1_000 if QUICK else 10_000
    large, small = interleave([spawner(scan(bench, many)), spawner(scan(bench, many // 10))], 15)
    report(f"scan of {many} entries / 10 scans of {many // 10}", large, 10 * small, 1.3)


if __name__ == "__main__":
    main()
