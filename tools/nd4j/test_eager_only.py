"""Java cannot put in a file the ops that are refused for that reason."""

import pytest

from nd4j.jvm import JavaError, java
from nd4j.test_surface import op_classes
from samediff.formats.flatgraph.operations.eager_only import NOT_SAVED, OUTSIDE_GRAPHS


@pytest.mark.parametrize("name", OUTSIDE_GRAPHS)
def test_it_cannot_give_the_dtypes_of_its_results(name):
    # The compression ops look for them in arrays, which a node does not have.
    with pytest.raises(JavaError, match=r"did not override +calculateOutputDataTypes|OutOfBounds"):
        java[op_classes()[name]]().calculateOutputDataTypes([])


@pytest.mark.parametrize("name", NOT_SAVED)
def test_it_cannot_be_saved(name, tmp_path):
    sd = java.SameDiff.create()
    inputs = [sd.placeHolder(x, "DOUBLE", [2]) for x in "xy"]
    java[op_classes()[name]](sd, *inputs, *[2.5] * (name == "axpy")).outputVariable()
    with pytest.raises(JavaError, match="SDVariable cannot be cast"):
        sd.save(tmp_path / "m.fb", False)
