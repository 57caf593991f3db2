"""Users' text in LaTeX: it stays text, unless they mark it as `TeX`."""

import re
import unicodedata

SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}
# pdfLaTeX refuses Greek in text, and names such as "ε-greedy" are common. The letters that are
# missing here have no command, since they look Latin.
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_SMALL = f"{_CAPITALS.lower()} alpha beta epsilon zeta eta iota kappa mu nu rho tau chi"
SYMBOLS |= {
    unicodedata.lookup(
        f"greek {'small' if name.islower() else 'capital'} letter {name}".replace("mbda", "mda")
    ): rf"\ensuremath{{\{name}}}"
    for name in f"{_CAPITALS} {_SMALL}".split()
}


class TeX(str):
    r"""A label or a caption that is markup. Any other string is shown exactly as it was typed.

    A plot sets what is between dollar signs as mathematics. A LaTeX table takes the text as it is.

    Args:
        text: the markup.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
        >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
        >>> r"TS, $\hat\mu$ &" in tuning.to_latex(labels={"semi": sx.plots.TeX(r"TS, $\hat\mu$")})
        True
    """


def escape(text: str) -> str:
    """LaTeX that prints `text` on one line, wherever in a table it stands."""
    if isinstance(text, TeX):
        return text
    escaped = "".join(SYMBOLS.get(character, character) for character in one_line(text))
    escaped = re.sub("-(?=-)", "-{}", escaped)  # two hyphens would join into a dash
    return re.sub(r"^[\[*]", r"{\g<0>}", escaped)  # the \\ before it would take it as an option


def one_line(text: str) -> str:
    return " ".join("".join(x if x.isprintable() else " " for x in text).split())
