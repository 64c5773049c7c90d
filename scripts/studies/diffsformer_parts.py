"""What each table of the DiffsFormer study runs. A part is one call of `compare`."""

from dataclasses import dataclass, field, replace

from panels import day_before

from stockloom import Arm

FIRST, SEQUENTIAL, BY_DATE = ["mlp", "gru"], ["lstm", "alstm", "sfm", "transformer"], ["gat", "hist", "mtmd"]
HALF_BUDGET = {"max_windows": 500_000, "batch_size": 512}
ALL_LEVELS = {"trained_steps": 1000}
SUBSAMPLE = 100_000
PAPER_SUBSAMPLE = 20_000


@dataclass
class Part:
    backbones: list
    arms: list
    seeds: int = 3
    period: str = "paper"
    universe: str = "csi300"
    label: str = "tradable"
    scarce: bool = False
    settings: dict = field(default_factory=dict)
    control_settings: dict = field(default_factory=dict)

    @property
    def until(self):
        return day_before(self.period)

    @property
    def uses_editor(self):
        """Whether an arm edits with the period's shared editor, or with its placebo twin."""
        arms = [Arm(arm, arm, arm) if isinstance(arm, str) else arm for arm in self.arms]
        has_own = [arm.preset or arm.editor_settings or arm.editor_universe for arm in arms]
        return any(arm.method in ("editor", "placebo") and not own for arm, own in zip(arms, has_own, strict=True))

    def editor(self, work):
        return work / f"editor-{self.period}-{self.label}"


def edited(name, title, editor=None, **edit):
    return Arm(name, title, "editor", editor_settings=editor or {}, edit=edit)


def trained_on(universe):
    return Arm(f"from-{universe}", f"editor trained on {universe}", "editor", editor_universe=universe)


def tuned(method, **settings):
    name = "-".join([method, *(f"{key}={value}" for key, value in settings.items())])
    return Arm(name, name, method, settings=settings)


def grid(*pairs):
    return [tuned("target", learning_rate=rate, weight_decay=decay) for rate, decay in pairs]


def nine(first_seeds=3, **options):
    first = Part(FIRST, ["editor"], first_seeds, **options)
    by_date = {key: value for key, value in options.get("settings", {}).items() if key != "batch_size"}
    return [
        first,
        Part(SEQUENTIAL, ["editor"], **options),
        Part(BY_DATE, ["editor"], **options | {"settings": by_date}),
    ]


def on_mlp(*arms):
    return [Part(["mlp"], some) for some in arms]


def development(name, *parts):
    return {f"{name}-{period}": [replace(part, period=period) for part in parts] for period in "ab"}


GRID = grid((3e-4, 3.5), (1e-3, 3.5), (1e-3, 1.0), (1e-3, 0.3), (1e-3, 0.1))
STEERING_5 = edited("steering-5", "steering 5", steering_scale=5.0)
IDEAS = [
    "editor",
    "source",
    "pseudo",
    edited("unsteered", "no steering", steering_scale=0.0),
    edited("unsteered-3", "no steering, guidance 3", steering_scale=0.0, guidance_scale=3.0),
    STEERING_5,
    edited("half", "half of each batch, steering 5", share=0.5, steering_scale=5.0),
    edited("step-500", "edit step 500", {"trained_steps": 500, "edit_step": 500}),
    *(Arm(f"noise-{scale}", f"Gaussian noise {scale}", "noise", edit={"noise_scale": scale}) for scale in (0.25, 1.0)),
    "noise",
]
SCARCE_GRID = [tuned("target", learning_rate=3e-4), tuned("target", weight_decay=1.0), tuned("target", epochs=1.0)]
ONE_PASS = {"epochs": 1.0}  # the best of SCARCE_GRID for the MLP
LONG_SOURCE = Arm("source-long", "all stocks, 3M windows", "source", settings={"max_windows": 3_000_000})

TABLES = {
    **development(
        "tuning",
        Part(BY_DATE, GRID, 1),
        Part(["gru", "lstm", "alstm"], GRID[:4], 1),
        Part(["mlp", "sfm", "transformer"], GRID[:3], 1),
    ),
    **development("ideas", Part(["mlp"], IDEAS, 2)),
    **development(
        "student",
        *on_mlp(
            [
                Arm("student", "one-pass student", "editor", edit_once=SUBSAMPLE),
                Arm("teacher", "multi-step teacher", "editor", edit={"num_inference_steps": 10}, edit_once=SUBSAMPLE),
            ]
        ),
    ),
    **development(
        "scarce-tuning",
        Part(FIRST, [edited("editor", "editor", steering_scale=2.5), STEERING_5, *SCARCE_GRID], 1, scarce=True),
    ),
    "csi300": nine(8),
    "scarce": [
        Part(["mlp"], ["editor"], scarce=True, control_settings=ONE_PASS),
        Part(["gru", *SEQUENTIAL], ["editor"], scarce=True),
        Part(BY_DATE, ["editor"], scarce=True),
    ],
    "classical": [Part(["ridge", "lightgbm"], ["editor", "source"], 1)],
    "classical-scarce": [Part(["ridge", "lightgbm"], ["editor", "source"], 1, scarce=True)],
    "csi800": nine(universe="csi800", settings=HALF_BUDGET),
    "csi300-paper-label": nine(8, label="paper"),
    "csi800-paper-label": nine(universe="csi800", label="paper"),
    "rivals": on_mlp(
        ["editor", "noise", "shake", "source", LONG_SOURCE, "finetune", "pseudo", "placebo"],
        # The control's choice of decay depends on the arms beside it, so every part of a table has a steered editor.
        ["editor", "timevae", "quantgan", "coscigan"],
    ),
    "strength": on_mlp(
        [
            *(edited(f"step-{step}", f"edit step {step}", ALL_LEVELS, edit_step=step) for step in (200, 300, 400, 500)),
            Arm(
                "generated-once",
                "drawn from pure noise",
                "editor",
                editor_settings=ALL_LEVELS,
                edit={"from_noise": True},
                edit_once=PAPER_SUBSAMPLE,
            ),
        ],
        [
            "editor",
            *(edited(f"guidance-{scale}", f"guidance {scale}", guidance_scale=scale) for scale in (2.0, 3.0, 4.0)),
            *(edited(f"steering-{scale}", f"steering {scale}", steering_scale=scale) for scale in (0.0, 1.0, 5.0)),
            edited("uniform", "uniform noise, step 200", edit_step=200),
            edited("loss-guided", "loss-guided noise, steps 100 to 300", loss_guided=True),
        ],
    ),
    "conditions": on_mlp(
        [
            "editor",
            edited("label", "label only", {"sector_condition": False}),
            edited("sector", "sector only", {"label_condition": False}),
            edited("none", "no condition", {"label_condition": False, "sector_condition": False}),
            edited("generated", "label generated", {"generate_labels": True}),
        ],
        ["editor", trained_on("csi300"), trained_on("csi800")],
    ),
    "csi800-sources": [Part(["mlp"], ["editor", trained_on("csi800"), "finetune"], universe="csi800")],
    "paper-preset": on_mlp(
        [
            Arm("real-once", "no edits", "target", edit_once=PAPER_SUBSAMPLE),
            Arm("editor-once", "default editor", "editor", edit_once=PAPER_SUBSAMPLE),
            Arm(
                "paper-once",
                "`paper` preset",
                "editor",
                "paper",
                {"max_windows": 300_000, "distil_windows": 0},
                edit={"num_inference_steps": 30},
                edit_once=PAPER_SUBSAMPLE,
            ),
        ]
    ),
}
