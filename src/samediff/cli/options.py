"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[
    Path,
    Argument(metavar="MODEL", help="A model's file or folder.", show_default=False),
]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="[NAME=]FILE[:PART]: .npy, .npz, .safetensors or CSV data for the placeholder NAME. "
        "PART is an array of the file, or its columns, as in data.csv:1-4,age.",
        show_default=False,
    ),
]
Outputs = Annotated[
    list[str] | None,
    Option(
        "--output", metavar="NAME", help="A value to use in place of the model's outputs. Repeats."
    ),
]
Results = Annotated[
    Path | None,
    Option("--to", "-o", metavar="FILE", help="Write .npy, .npz, .safetensors or .csv."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Allow writing over a file that the command reads.")]
Separator = Annotated[
    str | None, Option(metavar="MARK", help="CSV: between cells; a character, 'tab' or 'space'.")
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="CSV: the decimal mark, '.' or ','.")]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="CSV: whether the first row holds names of columns."),
]
Signature = Annotated[
    str | None, Option(metavar="NAME", help="SavedModel or TensorFlow Lite: the signature to read.")
]
Labels = Annotated[
    str | None,
    Option(metavar="FILE[:PART]", help="Class names, class numbers from 0, or values to predict."),
]
Prediction = Annotated[
    str | None, Option(metavar="NAME", help="What the loss compares with the labels.")
]
