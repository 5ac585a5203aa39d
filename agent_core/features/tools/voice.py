"""Speech to text, with the optional `voice` extra. It runs in a child process."""

import io

from agent_core.errors import Problem
from agent_core.util.language import tr

MAX_MINUTES = 10


def transcribe(data: bytes, model: str, models_folder: str) -> str:
    """`model` is a size, a hub's name or a folder. It is downloaded on first use."""
    from faster_whisper import WhisperModel, decode_audio

    audio = decode_audio(io.BytesIO(data))
    if len(audio) > MAX_MINUTES * 60 * 16_000:
        raise Problem(tr("It is longer than {most} minutes. Send it in parts.", most=MAX_MINUTES))
    try:
        whisper = WhisperModel(model, "cpu", compute_type="int8", download_root=models_folder)
    except Exception as error:  # the hub's client and the runtime share no kind of error
        why = tr(
            "The speech model could not be loaded ({error}). "
            "The owner can check MINICLAW_VOICE_MODEL.",
            error=type(error).__name__,
        )
        raise Problem(why) from None
    segments, _ = whisper.transcribe(audio, vad_filter=True)
    return "".join(segment.text for segment in segments).strip()
