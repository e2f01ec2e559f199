"""The least that answers a prompt with transformers: FOLDER PROMPT BEAMS NEW_TOKENS THREADS."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, prompt = sys.argv[1:3]
beams, new_tokens, threads = map(int, sys.argv[3:])

torch.set_num_threads(threads)
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
inputs = tokenizer.apply_chat_template(
    [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
)
output = model.generate(
    **inputs, num_beams=beams, min_new_tokens=new_tokens, max_new_tokens=new_tokens
)
print(tokenizer.decode(output[0, -new_tokens:]))
