"""Network layers with compiled forward and backward passes."""
