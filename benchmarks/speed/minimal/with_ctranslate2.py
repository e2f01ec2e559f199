"""The least that answers a prompt with CTranslate2: FOLDER PROMPT BEAMS NEW_TOKENS THREADS."""

import sys

import ctranslate2
from tokenizers import Tokenizer

folder, prompt = sys.argv[1:3]
beams, new_tokens, threads = map(int, sys.argv[3:])

# What SmolLM2's chat template gives, written out to spare this script the import of Jinja.
system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
chat = (
    f"<|im_start|>system\n{system}<|im_end|>\n"
    f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"
)
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
(result,) = ctranslate2.Generator(folder, intra_threads=threads).generate_batch(
    [tokenizer.encode(chat).tokens],
    beam_size=beams,
    min_length=new_tokens,
    max_length=new_tokens,
    include_prompt_in_result=False,
)
print(tokenizer.decode(result.sequences_ids[0]))
