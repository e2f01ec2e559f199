"""Convert a tiny random model of each family with llama.cpp, and record llama.cpp's logits.

`python -m benchmarks.setup WORK --peers llama.cpp` gets its source and builds it.
"""

import argparse
import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

STEPS = 8
MAX_GAP = 0.25  # between llama.cpp's logits and transformers'. A mistake moves them by 1 or more
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
# Settings of the table that llama.cpp would not follow, by its name for the architecture.
CHANGES = {
    # It ignores the window. Its context is 256 at least, and that picks LongRoPE's factors.
    "phi3": {"sliding_window": None, "original_max_position_embeddings": 256},
    # Its recurrent keys and values are of one size, and a head must span all of M-RoPE's sections.
    **{name: {"linear_value_head_dim": 8, "head_dim": 32} for name in ("qwen35", "qwen35moe")},
    # It rounds the ends of YaRN's ramp to whole pairs, though the file says not to.
    "gpt-oss": {"rope_parameters": {**_YARN, "truncate": True}},
}


def compile_reader(source, build, program):
    includes = [f"-I{source / folder}" for folder in ("include", "ggml/include")]
    library = [f"-L{build / 'bin'}", f"-Wl,-rpath,{build / 'bin'}", "-lllama"]
    code = Path(__file__).with_name("logits.c")
    subprocess.run(["cc", "-w", code, *includes, *library, "-o", program], check=True)


def convert(folder, file):
    """As convert_hf_to_gguf.py does, but for the vocabulary, which is always SentencePiece's.

    The converter knows a byte-level one by its checksum, so it would refuse any tiny one.
    """
    import gguf
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

    config = ModelBase.load_hparams(folder, False)
    model_class = get_model_class(get_model_architecture(config, ModelType.TEXT))
    model_class.no_mtp = True  # as --no-mtp: transformers saves no layers that guess ahead
    converter = model_class(folder, gguf.LlamaFileType.ALL_F32, file, model_name="tiny")
    converter.set_vocab = converter._set_vocab_sentencepiece
    with torch.inference_mode():
        converter.write()


def record(family, reader, folder):
    from support.checkpoints import random_model, save_tokenizer, save_with_mxfp4_experts
    from support.families import FAMILIES
    from support.llama_cpp import FIXTURES, PROMPT
    from support.models import edit_config, oracle_logits, random_ids

    architecture, model_type, settings = FAMILIES[family]
    model = random_model(model_type, **settings | CHANGES.get(architecture, {}))
    for parameter in model.parameters():  # so that the file packs to a sixth of its size
        parameter.data = (parameter.data * 32).round() / 32
    model.save_pretrained(folder)
    if model_type == "gpt_oss":
        save_with_mxfp4_experts(model, folder)
    if "layer_types" in settings:  # transformers respells Granite's, and the converter is misled
        edit_config(folder, layer_types=settings["layer_types"])
    if model_type == "gemma4_unified_text":  # the converter knows only the whole model's class
        edit_config(folder, architectures=["Gemma4UnifiedForConditionalGeneration"])
    save_tokenizer(folder)
    convert(folder, file := folder / "model.gguf")

    ids = random_ids(PROMPT + STEPS)
    run = subprocess.run([reader, file, *map(str, ids)], capture_output=True)
    if run.returncode:
        sys.exit(f"{run.stderr.decode(errors='replace')[-2000:]}\nllama.cpp can't run {family}.")
    logits = np.frombuffer(run.stdout, np.float32).reshape(len(ids), -1)
    gap = np.abs(logits - oracle_logits(model, ids))[PROMPT - 1 :].max()
    print(f"{family}: llama.cpp's logits are within {gap:.1e} of transformers'", flush=True)
    if not gap < MAX_GAP:
        sys.exit("They run different models, so nothing is recorded.")

    (target := FIXTURES / family).mkdir(parents=True, exist_ok=True)
    (target / "model.gguf.xz").write_bytes(lzma.compress(file.read_bytes()))
    np.savez(target / "logits.npz", ids=ids, logits=logits[PROMPT - 1 :], gap=gap)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's source")
    parser.add_argument("build", type=Path, help="its build, with bin/libllama")
    parser.add_argument("families", nargs="*", help="by default, those that have no fixture")
    arguments = parser.parse_args()
    # The converter needs its own edition of the gguf package, so nothing imports that before here.
    sys.path[:0] = map(str, [arguments.source / "gguf-py", arguments.source])
    from support.families import FAMILIES
    from support.llama_cpp import FIXTURES

    with tempfile.TemporaryDirectory() as scratch:
        reader = Path(scratch, "logits")
        compile_reader(arguments.source, arguments.build.resolve(), reader)
        for family in arguments.families or [f for f in FAMILIES if not (FIXTURES / f).exists()]:
            record(family, reader, Path(scratch, family))


if __name__ == "__main__":
    main()
