"""A drop-in replacement for onnxruntime.transformers.optimizer."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxfuse.arguments import SIZE_THRESHOLD, PathLike, Source, option_pairs, path_of, save_with_data_file
from onnxfuse.doubts import check_may_replace_original
from onnxfuse.local import run_optimize
from onnxfuse.program import save, warn
from onnxfuse.results import Error, Report, Result

if TYPE_CHECKING:
    from onnx import ModelProto

# Scripts look these up by name, so they are counted also where there are none.
COUNTED_OPERATORS = """
    Attention BiasAdd BiasGelu BiasSplitGelu EmbedLayerNormalization FastGelu Gelu GemmFastGelu GroupNorm
    LayerNormalization MultiHeadAttention NhwcConv QOrderedAttention QOrderedGelu QOrderedLayerNormalization
    QOrderedMatMul QuickGelu RotaryEmbedding SimplifiedLayerNormalization SkipGroupNorm SkipLayerNormalization
    SkipSimplifiedLayerNormalization
"""
MASK_INDEX_END_AND_START, NO_MASK = 1, 3  # of AttentionMaskFormat
OFF_UNLESS_ASKED = ("enable_gelu_approximation", "enable_gemm_fast_gelu")


def mask_flags(mask_format: int) -> Iterator[str]:
    """Each other format is some model type's default, so it need not be the script's choice. Any mask is kept."""
    if mask_format == MASK_INDEX_END_AND_START:
        yield "--use_mask_index"
    elif mask_format == NO_MASK:
        warn("onnxfuse: FusionOptions asks for no attention mask; if the model has one, the result keeps it")


def fusion_flags(options: Any, model_type: str) -> Iterator[str]:
    """The flags for what a script has changed in its FusionOptions."""
    defaults = vars(type(options)(model_type))
    for name, value in vars(options).items():
        # AttentionOpType cannot be compared with None.
        if name in defaults and (value is None if defaults[name] is None else value == defaults[name]):
            continue
        if name == "attention_mask_format":
            yield from mask_flags(value)
        elif name == "attention_op_type" and str(value) == "MultiHeadAttention":
            yield "--use_multi_head_attention"
        elif name == "group_norm_channels_last":
            yield "--use_group_norm_channels_first"
        elif name in (*OFF_UNLESS_ASKED, "use_multi_head_attention"):
            yield f"--{name}"
        elif not name.startswith("enable_"):
            raise Error("invalid_option", f"FusionOptions.{name} cannot be honoured; leave it at its default")
        elif not value and name != "enable_qordered_matmul":  # a fusion that onnxfuse never makes
            yield f"--disable_{name.removeprefix('enable_')}"


def files_of(model: Path) -> list[Path]:
    import onnx
    from onnx.external_data_helper import _get_all_tensors

    tensors = _get_all_tensors(onnx.load(model, format="protobuf", load_external_data=False))
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [model, *(model.parent / name for name in names)]


def stamp_of(file: Path) -> tuple[int, int, int] | None:
    """Changes when the file does."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class OptimizedModel:
    """Each conversion optimizes the original again.

    Once a script has edited `model`, or the original's files have changed, the result so far is the original.
    """

    def __init__(self, source: Source, flags: list[str]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="onnxfuse-")
        self._optimize(source, flags)
        self._given = self._source

    def _optimize(self, source: Source, flags: list[str]) -> None:
        path = path_of(source, Path(tempfile.mkdtemp(dir=self._scratch.name), "source")).absolute()
        stamp, output = stamp_of(path), Path(self._scratch.name, "model.onnx")
        self._result: Result = run_optimize(path, output, flags, None)
        self._source, self._flags = path, flags
        files = files_of(path) if self._has_data_file() else []
        self._stamps = {file: stamp_of(file) for file in files} | {path: stamp}

    def _convert(self, flag: str) -> None:
        is_intact = all(stamp_of(file) == stamp for file, stamp in self._stamps.items())
        self._optimize(self._source if is_intact and not self._is_edited() else self.model, [*self._flags, flag])

    def _has_data_file(self) -> bool:
        return Path(f"{self._result.path}.data").exists()

    def _has_lent_model(self) -> bool:
        return "model" in vars(self._result)

    def _is_edited(self) -> bool:
        import onnx

        return self._has_lent_model() and self.model != onnx.load(self._result.path)

    @property
    def model(self) -> ModelProto:
        return self._result.model

    @model.setter
    def model(self, model: ModelProto) -> None:
        self._result.model = model

    @property
    def report(self) -> Report:
        return self._result.report

    def convert_float_to_float16(
        self, use_symbolic_shape_infer: bool = True, *, keep_io_types: bool = True, **others: object
    ) -> None:
        if keep_io_types is not True:
            raise Error("invalid_option", "inputs and outputs always keep their types; pass keep_io_types=True")
        if given := [name for name, value in others.items() if value]:
            raise Error("invalid_option", f"leave out {', '.join(given)}: onnxfuse finds what must stay in float32")
        self._convert("--float16")

    def change_graph_inputs_to_int32(self) -> None:
        self._convert("--input_int32")

    def get_operator_statistics(self, include_domain: bool = False) -> dict[str, int]:
        counts: dict[str, int] = {}
        for name, count in self.report["after"]["ops"].items():
            domain, _, operator = name.rpartition(".")
            key = f"{domain}:{operator}" if include_domain and domain else operator
            counts[key] = counts.get(key, 0) + count
        return counts

    def get_fused_operator_statistics(self) -> dict[str, int]:
        counts = self.get_operator_statistics()
        # The standard operators that rules emit beside the counted ones, such as Reshape, are no fusions.
        emitted = (fusion.get("op") or "" for fusion in self.report["fusions"])
        fused = [name.removeprefix("com.microsoft.") for name in emitted if name.startswith("com.microsoft.")]
        return {name: counts.get(name, 0) for name in (*COUNTED_OPERATORS.split(), *fused)}

    def is_fully_optimized(self, fused_op_count: Mapping[str, int] | None = None) -> bool:
        """Whether attention is fused, and each skipped fusion would be slower or is for another target."""
        counts = self.get_fused_operator_statistics() if fused_op_count is None else fused_op_count
        has_attention = any(count for name, count in counts.items() if name.endswith("Attention"))
        return has_attention and all(site["reason"] in ("target", "not_profitable") for site in self.report["declined"])

    def save_model_to_file(
        self,
        output_path: PathLike,
        use_external_data_format: bool = False,
        all_tensors_to_one_file: bool = True,
        size_threshold: int = SIZE_THRESHOLD,
        convert_attribute: bool = False,
    ) -> None:
        if not all_tensors_to_one_file:
            raise Error("invalid_option", "external data is always one file; pass all_tensors_to_one_file=True")
        output = Path(output_path)
        output.parent.mkdir(parents=True, exist_ok=True)
        if output.exists() and self._given.exists() and output.samefile(self._given):
            check_may_replace_original(self.report)
        has_own_layout = use_external_data_format and (size_threshold != SIZE_THRESHOLD or convert_attribute)
        if self._has_lent_model() or has_own_layout:  # a script that has had the proto may have edited it
            self._save_proto(output, use_external_data_format, size_threshold, convert_attribute)
        else:
            save(self._result.path, output, self._result.path, "external" if use_external_data_format else "auto")

    def _save_proto(self, output: Path, external: bool, size_threshold: int, convert_attribute: bool) -> None:
        import onnx

        with tempfile.TemporaryDirectory(prefix=".onnxfuse-", dir=output.parent) as scratch:
            draft = Path(scratch, output.name)
            if external:
                save_with_data_file(self.model, draft, size_threshold, convert_attribute)
            else:
                onnx.save(self.model, draft, format="protobuf")
            save(draft, output, self._result.path, "move")


def optimize_model(
    input: Source,
    model_type: str = "bert",
    num_heads: int = 0,
    hidden_size: int = 0,
    optimization_options: Any = None,
    opt_level: int | None = None,
    use_gpu: bool = False,
    only_onnxruntime: bool = False,
    verbose: bool = False,
    *,
    provider: str | None = None,
    verify: bool | None = None,
) -> OptimizedModel:
    """Takes the arguments of ONNX Runtime's function. `model_type`, `num_heads` and `hidden_size` are not needed."""
    switches = {"use_gpu": use_gpu, "only_onnxruntime": only_onnxruntime}
    values = {"opt_level": opt_level, "provider": provider, "verify": verify}
    flags = [f"--{name}" for name, is_on in switches.items() if is_on]
    flags += [f"--{name}={value}" for name, value in option_pairs(values)]
    if optimization_options is not None:
        flags += fusion_flags(optimization_options, model_type)
    optimized = OptimizedModel(input, flags)
    if verbose:
        print(json.dumps(optimized.report, indent=2), file=sys.stderr)
    return optimized
