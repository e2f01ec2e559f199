// logits MODEL.gguf ID...: writes llama.cpp's logits after each id to stdout, as float32.
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model_params weights = llama_model_default_params();
    weights.n_gpu_layers = 0;
    struct llama_model *model = llama_model_load_from_file(argv[1], weights);
    if (!model) return 1;

    // Its defaults round keys and values to 16 bits, which would hide a small mistake of ours.
    struct llama_context_params settings = llama_context_default_params();
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    settings.n_ctx = argc;
    settings.n_threads = settings.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, settings);
    if (!context) return 1;

    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int i = 2; i < argc; i++) {
        llama_token id = atoi(argv[i]);
        if (llama_decode(context, llama_batch_get_one(&id, 1))) return 1;
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), vocabulary, stdout);
    }
    return 0;
}
