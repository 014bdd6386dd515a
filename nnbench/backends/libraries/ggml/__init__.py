"""ggml and llama.cpp, through the user's own libraries."""
