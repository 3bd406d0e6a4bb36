// Web Worker that relays frames between the audio worklet and the WebSocket, so that a busy main
// thread adds no latency. The wire format is described in server/websocket.py.

let workletPort;
let socket;

function attachWorklet(port) {
  workletPort = port;
  workletPort.onmessage = ({ data: frame }) => {
    if (socket?.readyState === WebSocket.OPEN) socket.send(frame);
  };
}

function handleServerMessage({ data }) {
  if (data instanceof ArrayBuffer) {
    workletPort.postMessage(data, [data]);
    return;
  }
  const message = JSON.parse(data);
  if (message.chunk) workletPort.postMessage({ chunkSamples: message.chunk });
  postMessage(message);
}

/** Replace the current connection. Capture pauses until the server sends its chunk size. */
function connect(url, handshake) {
  workletPort.postMessage({ chunkSamples: 0 });
  if (socket) {
    socket.onmessage = null;
    socket.onclose = null;
    socket.close();
  }
  socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  socket.onopen = (event) => event.target.send(JSON.stringify(handshake));
  socket.onclose = () => postMessage({ error: "The connection to vchub was lost." });
  socket.onmessage = handleServerMessage;
}

onmessage = ({ data }) => {
  if (data.port) attachWorklet(data.port);
  else connect(data.url, data.handshake);
};
