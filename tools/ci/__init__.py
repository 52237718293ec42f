"""What .ci/run does after scripts/test."""
