"""Checks a Keel worker against real clients of ggml's RPC protocol."""
