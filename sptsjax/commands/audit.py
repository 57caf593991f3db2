"""`sptsjax audit SPEC.toml --out DIR`. The exit status is 1 if the audit fails."""

import argparse
from pathlib import Path

from sptsjax.core.errors import InputError

SHARED = ("runs", "horizon", "seed", "dtype")  # a spec's other settings are for a sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", type=Path, metavar="SPEC.toml", help="the policies and environment, as for a sweep")
    add("--out", type=Path, required=True, metavar="DIR", help="where to write tables and figures")
    add("--delta", type=float, help="the probability with which the bounds may fail (0.05)")
    add("--R", type=float, help="the noise's sub-Gaussian scale; known for the built-in noises")
    add("--shrink", type=float, help="divide every bound by this, to see the audit fail")
    add("--dims", type=int, nargs="*", metavar="D", help="where to fit regret's growth in d")
    add("--no-growth", action="store_true", help="do not fit regret's growth in T and d")


def run(arguments: argparse.Namespace) -> int:
    from sptsjax.specs import read_spec
    from sptsjax.specs.imports import blaming_users_code
    from sptsjax.theory.auditing import audit

    with blaming_users_code():
        spec = read_spec(arguments.spec)
    nearest = next(x for x in (arguments.out, *arguments.out.absolute().parents) if x.exists())
    if not nearest.is_dir():
        raise InputError(f"--out must be a folder, but {nearest} is a file")
    options = {name: value for name, value in spec.options.items() if name in SHARED}
    for name in ("delta", "R", "shrink", "dims"):
        if (value := getattr(arguments, name)) is not None:
            options[name] = value
    with blaming_users_code():
        findings = audit(spec.policies, spec.env, fit_growth=not arguments.no_growth, **options)
    print(findings, flush=True)
    findings.save(arguments.out)
    print(f"The tables and figures are in {arguments.out}")
    return 0 if findings.passed else 1
