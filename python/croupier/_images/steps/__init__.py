"""For each known transform, a function that reads its settings and makes its step in Rust."""
