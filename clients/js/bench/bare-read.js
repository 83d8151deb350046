// The least that reading frames costs in Node, when each gets a buffer of its own: four sockets read straight into the
// frames, and nothing is checked. It prints the seconds of a second pass. Its arguments are the frames' size and URLs.
import net from "node:net";

const [size, urls] = [Number(process.argv[2]), process.argv.slice(3).map((text) => new URL(text))];

function get(url) {
  const frame = Buffer.allocUnsafeSlow(size + (64 << 10));
  let filled = 0;
  const onread = { buffer: () => frame.subarray(filled), callback: (count) => void (filled += count) };
  return new Promise((resolve, reject) => {
    const socket = net.connect({ host: url.hostname, port: Number(url.port), onread });
    socket
      .on("error", reject)
      .on("close", () => (filled > size ? resolve() : reject(new Error("cut short"))));
    socket.write(
      `GET ${url.pathname}${url.search} HTTP/1.1\r\nHost: ${url.host}\r\nConnection: close\r\n\r\n`,
    );
  });
}

async function pass() {
  const [left, began] = [[...urls], performance.now()];
  const lane = async () => {
    while (left.length) await get(left.pop());
  };
  await Promise.all([lane(), lane(), lane(), lane()]);
  return (performance.now() - began) / 1000;
}

await pass();
console.log(await pass());
