import { firefox } from "playwright-core";
import { given } from "./given.js";

/** A stock Firefox, driven over WebDriver BiDi. Playwright 1.65 needs a command that Firefox ESR 153 lacks. */
export function launch(options) {
  const firefoxUserPrefs = {
    // No other name resolves, so neither a page nor Firefox itself can reach another machine.
    "network.dns.disabled": true,
    "network.dns.localDomains": "insecure.internal",
    "network.proxy.type": 0,
    "dom.events.testing.asyncClipboard": true,
    "media.autoplay.default": 0,
    // A sound card that plays to nowhere, since a test machine may have none.
    "media.cubeb.force_mock_context": true,
  };
  return firefox.launch({
    channel: "moz-firefox",
    executablePath: given.firefox,
    firefoxUserPrefs,
    ...options,
  });
}
