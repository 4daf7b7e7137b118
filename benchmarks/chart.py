"""Draw the table in the README's Speed section as docs/images/speed.svg. It measures nothing."""

import re
from html import escape
from pathlib import Path

ROOT = Path(__file__).parents[1]
WIDTH, ROW, BAR = 720, 50, 18  # pixels
LEFT, LONGEST = 240, 400  # where the bars begin, and the length of the longest
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.job { font-weight: 600; text-anchor: end }
.page { fill: #fff } .ours { fill: #2f6fde } .peer { fill: #afb8c1 }
"""


def speed_ups(readme):
    """The job, the peer and the speed-up of each row in the table."""
    section = readme.split("\n## Speed\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (.+?) \| \**([\d.]+)x", section.replace("`", ""), re.M)
    return [(job, peer, float(factor)) for job, peer, factor in rows]


def text(kind, x, y, words):
    return f'<text class="{kind}" x="{x:.0f}" y="{y + 14}">{escape(words)}</text>'


def bar(kind, y, length, label):
    shape = f'<rect class="{kind}" x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}"/>'
    return shape + text("label", LEFT + length + 6, y, label)


def chart(rows):
    unit = LONGEST / max(factor for _, _, factor in rows)
    height = ROW * len(rows) + 36
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">',
        f'<style>{STYLE}</style><rect class="page" width="100%" height="100%" rx="6"/>',
        text("label", LEFT, 6, "Speed of greycells (blue) and its peers (grey). Longer is faster."),
    ]
    for index, (job, peer, factor) in enumerate(rows):
        y = 34 + ROW * index
        parts.append(text("job", LEFT - 10, y + BAR // 2, job))
        parts.append(bar("ours", y, unit * factor, f"{factor}x"))
        parts.append(bar("peer", y + BAR + 1, unit, peer))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    rows = speed_ups((ROOT / "README.md").read_text("utf-8"))
    (ROOT / "docs" / "images" / "speed.svg").write_text(chart(rows), "utf-8")
