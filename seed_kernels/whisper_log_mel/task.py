"""Log-mel spectrograms, [clips, bands, samples // 160].

Frame t is the 400 samples around sample 160 t, times the window. A clip is reflected at its ends.
"""

import torch

WINDOW, HOP = 400, 160
# Clips, samples and mel bands: 30 s at 16 kHz, for Whisper large-v3 and Whisper small.
GRADER_SHAPES = [(384, 480000, 128), (32, 480000, 80)]
CHECK_SHAPES = [(1, 320, 8), (2, 1000, 128), (1, 11000, 20)]


def make_inputs(shape, dtype, device):
    clips, samples, bands = shape
    loudness = 0.1 * torch.randn(clips, 1, dtype=dtype, device=device).exp()
    # The quiet end of each clip lies under the floor that its peak sets.
    fade = torch.logspace(0, -5, samples, dtype=dtype, device=device)
    audio = torch.randn(clips, samples, dtype=dtype, device=device).mul_(loudness).mul_(fade)
    # Triangles of equal area, evenly spaced on the mel scale up to 8 kHz.
    edges = 700 * ((1 + 8000 / 700) ** torch.linspace(0, 1, bands + 2, dtype=dtype, device=device)[:, None] - 1)
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, 8000, WINDOW // 2 + 1, dtype=dtype, device=device)
    triangles = torch.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clamp(min=0)
    return audio, torch.hann_window(WINDOW, dtype=dtype, device=device), triangles * 2 / (high - low)


def accepts(audio, window, filters):
    return window.min() >= 0 and filters.min() >= 0


def reference(audio, window, filters):
    power = torch.stft(audio, WINDOW, HOP, window=window, return_complex=True)[..., :-1].abs() ** 2
    levels = (filters @ power).clamp(min=1e-10).log10()
    return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4


def canonical_work(clips, samples, bands):
    """Bytes: each input read once, and the spectrograms written once."""
    return 4 * (clips * (samples + bands * (samples // HOP)) + WINDOW + bands * (WINDOW // 2 + 1))
