"""What `sptsjax benchmark` prints, with more policies, a NumPy loop, and more draws for pi.

python benchmarks/headline.py
"""

import sys

from measure import measure

from sptsjax.benchmark.tables import print_agreement, print_speeds


def main():
    two = print_agreement() or sys.exit("This device's results differ from the CPU's.")
    six = two._replace(arms=6, draws=1000)
    one_value = two._replace(values=1, runs=16 * two.runs)
    numpy = {"interface": "numpy", "runs": 1, "values": 1, "seconds": 0.5}
    rows = {
        "2 arms, plain JAX": two._replace(interface="plain"),
        "2 arms, NumPy loop": two._replace(**numpy),
        "2 arms, sptsjax": two,
        "2 arms, sptsjax, one value of v": one_value,
        "2 arms, sptsjax, learned baseline": two._replace(baseline="learned"),
        "2 arms, sptsjax, hedged TS": two._replace(policy="hedged-ts"),
        "2 arms, sptsjax, linear TS": two._replace(policy="linear-ts"),
        "2 arms, sptsjax, the guide's policy": two._replace(policy="guide"),
        "6 arms, plain JAX, 1,000 draws": six._replace(interface="plain"),
        "6 arms, NumPy loop, 1,000 draws": six._replace(**numpy),
        "6 arms, sptsjax, 1,000 draws": six,
        "6 arms, sptsjax, default 64 draws": six._replace(draws=64),
        "6 arms, sptsjax, hedged TS": six._replace(draws=64, policy="hedged-ts"),
    }
    print_speeds(rows, measure)


if __name__ == "__main__":
    main()
