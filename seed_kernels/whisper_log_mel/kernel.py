"""Log-mel in four steps. 400 is no power of two, so the DFT is a plain matrix product."""

import triton
import triton.language as tl

HOP_LENGTH = 160


@triton.jit
def make_basis(window, cos_basis, sin_basis, n_fft, n_freqs, FREQS: tl.constexpr):
    freq = tl.program_id(0) * FREQS + tl.arange(0, FREQS)[None, :]
    tap = tl.program_id(1) * 64 + tl.arange(0, 64)[:, None]
    angle = ((tap * freq) % n_fft) * (6.283185307179586 / n_fft)
    weight = tl.load(window + tap, mask=tap < n_fft)
    tl.store(cos_basis + tap * n_freqs + freq, weight * tl.cos(angle), mask=(tap < n_fft) & (freq < n_freqs))
    tl.store(sin_basis + tap * n_freqs + freq, weight * tl.sin(angle), mask=(tap < n_fft) & (freq < n_freqs))


@triton.jit
def power_spectrum(
    audio,
    cos_basis,
    sin_basis,
    power,
    n_samples,
    n_frames,
    n_fft,
    n_freqs,
    hop,
    FRAMES: tl.constexpr,
    FREQS: tl.constexpr,
    TAPS: tl.constexpr,
):
    clip = tl.program_id(2)
    frame = tl.program_id(1) * FRAMES + tl.arange(0, FRAMES)
    freq = tl.program_id(0) * FREQS + tl.arange(0, FREQS)
    real = tl.zeros((FRAMES, FREQS), tl.float32)
    imag = tl.zeros((FRAMES, FREQS), tl.float32)
    for tap0 in range(0, n_fft, TAPS):
        tap = tap0 + tl.arange(0, TAPS)
        sample = tl.abs(frame[:, None] * hop + tap[None, :] - n_fft // 2)
        sample = tl.where(sample < n_samples, sample, 2 * (n_samples - 1) - sample)
        x_mask = (frame[:, None] < n_frames) & (tap[None, :] < n_fft)
        x = tl.load(audio + clip * n_samples + sample, mask=x_mask, other=0.0)
        basis = tap[:, None] * n_freqs + freq[None, :]
        basis_mask = (tap[:, None] < n_fft) & (freq[None, :] < n_freqs)
        real += tl.dot(x, tl.load(cos_basis + basis, mask=basis_mask, other=0.0), input_precision="ieee")
        imag += tl.dot(x, tl.load(sin_basis + basis, mask=basis_mask, other=0.0), input_precision="ieee")
    where = (clip * n_freqs + freq[None, :]) * n_frames + frame[:, None]
    tl.store(power + where, real * real + imag * imag, mask=(frame[:, None] < n_frames) & (freq[None, :] < n_freqs))


@triton.jit
def mel_log(
    filters, power, mel, peaks, n_mels, n_freqs, n_frames, MELS: tl.constexpr, FRAMES: tl.constexpr, FREQS: tl.constexpr
):
    clip = tl.program_id(2)
    band = tl.program_id(0) * MELS + tl.arange(0, MELS)[:, None]
    frame = tl.program_id(1) * FRAMES + tl.arange(0, FRAMES)[None, :]
    energy = tl.zeros((MELS, FRAMES), tl.float32)
    for freq0 in range(0, n_freqs, FREQS):
        freq = freq0 + tl.arange(0, FREQS)
        f = tl.load(filters + band * n_freqs + freq[None, :], (band < n_mels) & (freq[None, :] < n_freqs), 0.0)
        p_mask = (freq[:, None] < n_freqs) & (frame < n_frames)
        p = tl.load(power + (clip * n_freqs + freq[:, None]) * n_frames + frame, p_mask, 0.0)
        energy += tl.dot(f, p, input_precision="ieee")
    level = tl.log(tl.maximum(energy, 1e-10)) * 0.4342944819032518
    tl.store(mel + (clip * n_mels + band) * n_frames + frame, level, mask=(band < n_mels) & (frame < n_frames))
    tl.atomic_max(peaks + clip, tl.max(level))


@triton.jit
def limit_range(mel, peaks, clip_size, BLOCK: tl.constexpr):
    clip = tl.program_id(1)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    level = tl.maximum(tl.load(mel + clip * clip_size + i, mask=i < clip_size), tl.load(peaks + clip) - 8.0)
    tl.store(mel + clip * clip_size + i, (level + 4.0) / 4.0, mask=i < clip_size)


def run(audio, window, filters):
    audio, window, filters = audio.contiguous(), window.contiguous(), filters.contiguous()
    clips, n_samples = audio.shape
    n_mels, n_freqs = filters.shape
    n_fft, n_frames = window.numel(), n_samples // HOP_LENGTH

    cos_basis, sin_basis = audio.new_empty(n_fft, n_freqs), audio.new_empty(n_fft, n_freqs)
    make_basis[(triton.cdiv(n_freqs, 128), triton.cdiv(n_fft, 64))](
        window, cos_basis, sin_basis, n_fft, n_freqs, FREQS=128
    )

    power = audio.new_empty(clips, n_freqs, n_frames)
    frames, freqs = 32, 64
    power_spectrum[(triton.cdiv(n_freqs, freqs), triton.cdiv(n_frames, frames), clips)](
        audio, cos_basis, sin_basis, power, n_samples, n_frames, n_fft, n_freqs, HOP_LENGTH, frames, freqs, TAPS=32
    )

    mel, peaks = audio.new_empty(clips, n_mels, n_frames), audio.new_full((clips,), -10.0)
    mel_log[(triton.cdiv(n_mels, 64), triton.cdiv(n_frames, 128), clips)](
        filters, power, mel, peaks, n_mels, n_freqs, n_frames, MELS=64, FRAMES=128, FREQS=32
    )
    limit_range[(triton.cdiv(n_mels * n_frames, 1024), clips)](mel, peaks, n_mels * n_frames, BLOCK=1024)
    return mel
