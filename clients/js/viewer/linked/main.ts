/** The page of a viewer link. It plays the range's file if the browser can, and else the service's pictures. */

import { parseTimestamp } from "../../src/time.ts";
import { byId, element } from "../dom.ts";
import { PicturePlayer } from "./picture-player.ts";

const { file, sound, start, end, expires } = document.body.dataset;
const say = (text: string) => (byId("note").textContent = text);

byId("until").append(`This link works until ${new Date(expires!).toLocaleString()}`);
if (file) byId("until").append(" · ", element("a", { href: file, download: "" }, "Download"));

function playPictures(): void {
  if (!start || !end) {
    byId("stage").replaceChildren();
    say("This browser cannot play this media. Download it, and open it in a player.");
    return;
  }
  const player = new PicturePlayer(parseTimestamp(start), parseTimestamp(end), sound, say);
  byId("stage").replaceChildren(...player.elements);
}

if (file) {
  const video = element("video", { controls: true, playsInline: true, preload: "metadata", src: file });
  const giveUp = () => {
    video.onerror = video.onloadedmetadata = null;
    video.removeAttribute("src");
    video.load();
    playPictures();
  };
  video.onerror = giveUp;
  // A browser that knows only the sound's codec plays that, and reports nothing.
  video.onloadedmetadata = () => start && !video.videoWidth && giveUp();
  byId("stage").replaceChildren(video);
} else {
  playPictures();
}
