"""An RTSP camera, and `framewell record` of it."""

import subprocess
import sys
import time

from framewell_loadtest.rig import Rig, Service, find_program

LABEL, RATE = "camera", 25
_ENCODING = "-c:v libx264 -preset veryfast -bf 0 -g 25 -b:v 4M -minrate 4M -maxrate 4M -bufsize 2M -c:a aac"


def ffmpeg_command(*words: object) -> list[str]:
    return [find_program("ffmpeg", "Install FFmpeg."), "-v", "error", "-nostdin", *map(str, words)]


def start_camera(rig: Rig) -> str:
    """The URL of a clip that loops in real time. Eight seconds are a whole number of AAC frames."""
    clip, url = rig.folder("clip") / "clip.mp4", f"{rig.mediamtx()}/{LABEL}"
    picture = f"testsrc2=s=640x360:r={RATE}:d=8,noise=alls=20:allf=t"
    sources = "-f", "lavfi", "-i", picture, "-f", "lavfi", "-i", "anoisesrc=r=48000:d=8"
    subprocess.run(ffmpeg_command(*sources, *_ENCODING.split(), clip), check=True)
    publish = ffmpeg_command("-re", "-stream_loop", -1, "-i", clip, "-c", "copy", "-rtsp_transport", "tcp")
    rig.program("camera", [*publish, "-f", "rtsp", url], lambda: True)
    return url


def start_recorder(rig: Rig, service: Service, camera: str, *options: str) -> int:
    """Its process id, once it has stored frames."""
    client = service.client()
    command = [sys.executable, "-m", "framewell", "record", camera, "--label", LABEL, "--url", service.url]
    command += [*options, "--spool", str(rig.folder("spool", on_disk=True))]

    def ready() -> bool:
        time.sleep(0.5)
        return any(len(flow.tracks()) == 2 for flow in client.flows(label=LABEL))

    return rig.program("recorder", command, ready)
