"""Plain ``nn.Module`` networks, which know nothing of Lightning."""
