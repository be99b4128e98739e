"""Writes a graph that came from ONNX: each unedited operator as it was, with today's weights.

The other nodes, such as a new head or adapters, are cut out and exported as a graph of their own.
The operators' results are its inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
import onnx
from onnx import helper

from samediff.core.dtypes import Array
from samediff.core.errors import SameDiffError
from samediff.editing.copying import cut_into
from samediff.editing.transaction import all_nodes
from samediff.formats.onnx.export.assembly import Assembly
from samediff.formats.onnx.export.builder import Ref
from samediff.formats.onnx.export.model import OLDEST_OPSET, OldOpsetError, stored_ref, to_model
from samediff.formats.onnx.export.opsets import is_along_last_axis, mean_the_same
from samediff.formats.onnx.functions import (
    has_external_data,
    in_dependency_order,
    names_read,
    nested_nodes,
    opsets_of,
    plain_domain,
)
from samediff.formats.onnx.metadata import write_metadata
from samediff.formats.onnx.recording import IN_ATTRIBUTE
from samediff.formats.onnx.tensors import array_of, code_of, declared_type
from samediff.formats.sources import Unedited, input_type, unedited_operators
from samediff.graph.graph import Graph, Node, Tensor

Model = tuple[onnx.ModelProto, dict[str, Ref]]

# From this version on, an initializer need not be an input, and one that is may be fed.
_OLDEST_IR = 4
_STANDARD_DOMAINS = "", "ai.onnx.ml"


def write_back(graph: Graph, opset: int | None, for_inference: bool) -> Model | None:
    """As `to_model`. None if no operator can be kept, or the rest cannot be written beside them."""
    operators = unedited_operators(all_nodes(graph))
    if not operators:
        return None
    versions: dict[str, int] = {}
    for header in dict.fromkeys(x.operator.header for x in operators):
        for domain, number in opsets_of(onnx.ModelProto.FromString(header)).items():
            versions[domain] = max(number, versions.get(domain, 0))
    # A file's own opset is tried first, and then those in which the edits might be written.
    own = versions.get("", OLDEST_OPSET)
    newer = range(max(own + 1, OLDEST_OPSET), onnx.defs.onnx_opset_version() + 1)
    for number in [own, *newer] if opset is None else [opset]:
        writer = _Writer(graph, operators, versions | {"": number}, opset is not None)
        if not writer.kept or any(x.definition.differentiates_by for x in writer.edited):
            return None
        try:
            return writer.model(for_inference)
        except OldOpsetError:
            continue
        except SameDiffError:
            break
    return None


def _file_name(tensor: Tensor) -> str:
    is_free = tensor.alias and tensor.alias not in tensor.graph.tensors
    return tensor.alias if tensor.alias and is_free else tensor.name


class _Writer:
    def __init__(
        self, graph: Graph, operators: list[Unedited], opsets: dict[str, int], is_portable: bool
    ) -> None:
        self._graph, self._opsets, self._is_portable = graph, opsets, is_portable
        self._outputs = list(dict.fromkeys(graph.outputs()))
        self._parsed = functools.cache(onnx.ModelProto.FromString)
        self._header = self._parsed(operators[0].operator.header)
        self._contents = {x: onnx.GraphProto.FromString(x.operator.content) for x in operators}
        usable = list(filter(self._is_usable, operators))
        self._plan(usable)
        while unfit := set(self._with_foreign_results()):
            usable = [x for x in usable if x not in unfit]
            self._plan(usable)

    def _is_usable(self, operator: Unedited) -> bool:
        header, nodes = self._parsed(operator.operator.header), self._contents[operator].node
        if any(x.array is None for _, x in self._attributes(operator)):
            return False
        opsets, used = opsets_of(header), {(x.domain, x.op_type) for x in nested_nodes(nodes)}
        standard = {(plain_domain(x), y) for x, y in used}
        if self._is_portable and any(x not in _STANDARD_DOMAINS for x, _ in standard):
            return False
        if self._is_portable and not all(onnx.defs.has(y, self._opsets[x], x) for x, y in standard):
            return False
        if any((x.domain, x.name) in used for x in header.functions):
            return header is self._header and opsets.get("") == self._opsets[""]
        shape = operator.inputs[0].type.shape if operator.inputs else None
        if is_along_last_axis(nodes, len(shape or ())):
            return True
        return mean_the_same(nodes, opsets, self._opsets) and not has_external_data(nodes)

    def _attributes(self, operator: Unedited) -> Iterator[tuple[onnx.AttributeProto, Tensor]]:
        """The attributes that hold weights, and those weights."""
        content = self._contents[operator]
        weights = {x.name: y for x, y in zip(content.input, operator.inputs, strict=True)}
        for attribute in content.node[0].attribute:
            if weight := weights.get(IN_ATTRIBUTE + attribute.name):
                yield attribute, weight

    def _plan(self, operators: list[Unedited]) -> None:
        """Find the operators and the other nodes that the outputs need."""
        owners = {x: each for each in operators for x in each.outputs if x}
        self.kept: dict[Unedited, None] = {}
        self.edited: set[Node] = set()
        # What the edited nodes must give to the rest of the file, and what they are given.
        self._results: dict[Tensor, None] = {}
        self._given: dict[Tensor, None] = {}
        self._leaves: dict[Tensor, None] = {}
        pending = [(x, False) for x in reversed(self._outputs)]
        while pending:
            x, is_for_edited = pending.pop()
            # Edited nodes work out shapes for themselves, since they must know them.
            owner = None if is_for_edited and x.type.known_value is not None else owners.get(x)
            if is_for_edited and (owner or x.kind == "placeholder"):
                self._given[x] = None
            if owner:
                if owner not in self.kept:
                    within = {y for _, y in self._attributes(owner)}
                    pending += [(y, False) for y in reversed(owner.inputs) if y not in within]
                self.kept[owner] = None
            elif (node := x.producer) is None:
                self._leaves |= {} if is_for_edited and x.array is not None else {x: None}
            else:
                self._results |= {} if is_for_edited else {x: None}
                pending += [(y, True) for y in node.inputs if node not in self.edited]
                self.edited.add(node)

    def _with_foreign_results(self) -> Iterator[Unedited]:
        """The operators whose results are tensors only to us, where edited nodes may read those."""
        kinds = {x: {y.op_type for y in nested_nodes(self._contents[x].node)} for x in self.kept}
        if self.edited and any(y.startswith("Optional") for x in kinds.values() for y in x):
            yield from self.kept
        read = {*self._given, *(x for operator in self.kept for x in operator.inputs)}
        yield from (x for x in self.kept if "ZipMap" in kinds[x] and read & set(x.outputs))

    def model(self, for_inference: bool) -> Model:
        graph = self._graph
        assembly = Assembly(map(_file_name, graph.tensors.values()))
        stored = (x for x in self._leaves if x.array is not None)
        assembly.weights = {_file_name(x): stored_ref(x) for x in stored}
        # The file's own types for intermediates hold only if nothing that comes before has changed.
        is_intact = not any(
            x in self._results or input_type(x) != recorded
            for each in self.kept
            for x, recorded in zip(each.inputs, each.operator.input_types, strict=True)
        )
        infos = []
        for operator in (x for x in self._contents if x in self.kept):
            content = self._contents[operator]
            for attribute, weight in self._attributes(operator):
                _fill(attribute, np.asarray(weight.array).ravel())
            tensors = *operator.inputs, *operator.outputs
            ends = zip((*content.input, *content.output), tensors, strict=True)
            shared = {info.name: _file_name(x) for info, x in ends if x}
            for copied in filter(self._is_still_stored, content.initializer):
                shared[copied.name] = copied.name
                assembly.weights[copied.name] = stored_ref(graph.tensors[copied.name])
            assembly.add(content, shared)
            typed = (x for x in content.output if x.HasField("type") and x.name in shared)
            infos += [onnx.ValueInfoProto(name=shared[x.name], type=x.type) for x in typed]
        if self.edited:
            self._add_edited(assembly, for_inference)
        main = onnx.GraphProto()
        main.CopyFrom(self._header.graph)
        del main.input[:], main.output[:]
        main.node.extend(in_dependency_order(assembly.nodes))
        main.input.extend(self._inputs(assembly))
        main.output.extend(self._output(x, is_intact) for x in self._outputs)
        declared = {x.name for x in main.output}
        main.value_info.extend(x for x in infos if is_intact and x.name not in declared)
        return self._around(main), assembly.weights

    def _is_still_stored(self, copied: onnx.TensorProto) -> bool:
        """Whether a constant that an operator has a copy of is in the graph too, and unchanged."""
        tensor, copy = self._graph.tensors.get(copied.name), array_of(copied)
        if tensor is None or tensor.alias or (array := tensor.array) is None:
            return False
        return (array.dtype, array.shape, array.tobytes()) == (
            copy.dtype,
            copy.shape,
            copy.tobytes(),
        )

    def _around(self, main: onnx.GraphProto) -> onnx.ModelProto:
        ir_version = max(self._header.ir_version, _OLDEST_IR)
        used = {plain_domain(x.domain) for x in nested_nodes(main.node)}
        is_same = opsets_of(self._header).get("") == self._opsets[""] and not self._is_portable
        imports = [
            helper.make_opsetid(domain, number)
            for domain, number in self._opsets.items()
            if domain in used or not domain or not self._is_portable
        ]
        needed = helper.find_min_ir_version_for(imports, ignore_unknown=True)
        model = helper.make_model(
            main,
            opset_imports=imports,
            ir_version=ir_version if is_same else max(ir_version, needed),
            functions=self._header.functions if is_same else [],
            producer_name="samediff",
            producer_version=version("samediff"),
        )
        write_metadata(self._graph.metadata, model)
        return model

    def _add_edited(self, assembly: Assembly, for_inference: bool) -> None:
        # A size is read from the first input that has it, which must not come after its reader.
        given = sorted(self._given, key=lambda x: x.producer.serial if x.producer else -1)
        part, opset = Graph(), self._opsets[""]
        cut_into(part, self._graph, given, list(self._results))
        model, weights = to_model(part, max(opset, OLDEST_OPSET), for_inference)
        if opset < OLDEST_OPSET and not _fits_older_opset(model, weights, opset):
            raise OldOpsetError(f"the edits cannot be written in opset {opset}")
        tensors = self._graph.tensors
        shared = {x.name: _file_name(x) for x in (*given, *self._results)}
        for name, ref in weights.items():
            if ref.name in tensors:
                shared[name] = _file_name(tensors[ref.name])
                assembly.weights.setdefault(shared[name], ref)
            else:
                shared[name] = assembly.add_constant(name, ref)
        written = {_file_name(x) for each in self.kept for x in each.outputs if x}
        named = (x for node in model.graph.node for x in node.output if x in tensors)
        free = {x: x for x in named if x not in written and x not in assembly.weights}
        assembly.add(model.graph, free | shared)

    def _inputs(self, assembly: Assembly) -> Iterator[onnx.ValueInfoProto]:
        """The file's own, even if nothing reads them, so that the same feeds fit. Then new ones."""
        graph, own = self._graph, {x.name: x for x in self._header.graph.input}
        named = {_file_name(x): x for x in graph.tensors.values()}
        read = {*self._leaves, *self._given}
        for name, tensor in {**{x: named[x] for x in own if x in named}, **named}.items():
            if tensor.kind == "placeholder" and (name in own or tensor in read):
                is_same = name in own and _declares(own[name], tensor)
                yield own[name] if is_same else _info(tensor)
            elif tensor.is_default and name in own and name in assembly.weights:
                yield _info(tensor)

    def _output(self, tensor: Tensor, is_intact: bool) -> onnx.ValueInfoProto:
        own = next((x for x in self._header.graph.output if x.name == _file_name(tensor)), None)
        writer = next((x for x in self.kept if tensor in x.outputs), None)
        if own is not None and own.HasField("type") and writer and is_intact:
            return own
        if writer and self._contents[writer].node[-1].op_type == "ZipMap":
            return onnx.ValueInfoProto(name=_file_name(tensor), type=own.type if own else None)
        info = _info(tensor)
        if own is not None and own.type.HasField("tensor_type"):
            ours, theirs = (x.type.tensor_type.shape.dim for x in (info, own))
            for size, named in zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ():
                if named.dim_param and not size.HasField("dim_value"):
                    size.dim_param = named.dim_param
        return info


def _fill(attribute: onnx.AttributeProto, values: Array) -> None:
    if attribute.HasField("t"):
        attribute.t.CopyFrom(onnx.numpy_helper.from_array(values, attribute.t.name))
    else:
        attribute.floats[:] = values.tolist()


def _info(tensor: Tensor) -> onnx.ValueInfoProto:
    code, shape = code_of(tensor.type.dtype), tensor.type.declared_shape
    return helper.make_tensor_value_info(_file_name(tensor), code, shape)


def _declares(info: onnx.ValueInfoProto, tensor: Tensor) -> bool:
    dtype, shape = declared_type(info.name, info.type)
    now = tensor.type.declared_shape
    return dtype == tensor.type.dtype and (shape is None or tuple(shape) == now)


def _fits_older_opset(model: onnx.ModelProto, weights: dict[str, Ref], opset: int) -> bool:
    """Whether the nodes mean the same there, and take the same dtypes."""
    if not mean_the_same(model.graph.node, opsets_of(model), {"": opset}):
        return False
    trial = onnx.ModelProto(graph=model.graph, ir_version=model.ir_version)
    trial.opset_import.add(domain="", version=opset)
    read = {x for node in model.graph.node for x in names_read(node)}
    trial.graph.input.extend(
        helper.make_tensor_value_info(name, code_of(x.dtype), x.array.shape)
        for name, x in weights.items()
        if x.array is not None and name in read
    )
    try:
        onnx.shape_inference.infer_shapes(trial, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True
