"""Compares Keel with transformers and llama.cpp. Run it through scripts/oracle."""
