"""The README's picture: the demo's paths of the two indices that `arch` bundles."""

from records import FIGURES

import stockloom as sl
from stockloom.commands.demo import real_indices
from stockloom.reports.generation import fan_chart

if __name__ == "__main__":
    fan_chart(sl.generate(real_indices(), seed=0, joint=True)).save(FIGURES / "fan-chart.png", dpi=100)
