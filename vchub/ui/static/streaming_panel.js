// Controller of streaming_panel.html. Gradio provides `element` and `trigger`, and
// tabs/streaming.py prepends `CONFIG`.

const MAX_RECORDING_SECONDS = 60 * 60;
const DROP_WARNING_MS = 4000;
const MIN_LEVEL_DB = -60;
const MEDIA_ERROR_MESSAGES = {
  NotAllowedError: "The browser may not use the microphone. Allow it in the address bar, then press Start.",
  NotFoundError: "No microphone was found. Plug one in, then press Start.",
  OverconstrainedError: "That microphone is disconnected. Choose another, then press Start.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
};

const getPart = (name) => element.querySelector(`[data-part=${name}]`);
const createScriptUrl = (source) => URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
const toDecibels = (amplitude) => 20 * Math.log10(amplitude + 1e-6);
const toMilliseconds = (seconds) => Math.round(1000 * seconds);

const workletUrl = createScriptUrl(CONFIG.workletSource);
const workerUrl = createScriptUrl(CONFIG.workerSource);
// The running session, or null. After each `await`, a step checks that its session is still this.
let activeSession = null;

function setStatus(text, isError = false) {
  const status = getPart("status");
  if (status.textContent !== text) status.textContent = text;
  status.classList.toggle("failed", isError);
}

/** Fill a device menu, and return whether its selected device is still connected. */
function fillDeviceMenu(menu, devices, kind) {
  const selectedId = menu.value;
  const options = devices
    .filter((device) => device.kind === kind && device.label && device.deviceId !== "default")
    .map((device) => new Option(device.label, device.deviceId));
  menu.replaceChildren(new Option("Default", ""), ...options);
  menu.value = options.some((option) => option.value === selectedId) ? selectedId : "";
  return menu.value === selectedId;
}

async function refreshDevices() {
  const devices = await navigator.mediaDevices.enumerateDevices();
  fillDeviceMenu(getPart("input-device"), devices, "audioinput");
  const isOutputConnected = fillDeviceMenu(getPart("output-device"), devices, "audiooutput");
  if (!isOutputConnected) stopSession("The output device was unplugged. Choose one, then press Start.");
}

/** Ask for microphone permission, without which browsers list no device names. */
async function requestDeviceLabels() {
  if (getPart("input-device").length > 1) return;
  const stream = await navigator.mediaDevices?.getUserMedia({ audio: true }).catch(() => null);
  if (!stream) return;
  await refreshDevices();
  stream.getTracks().forEach((track) => track.stop());
}

async function connectInput(session) {
  const selectedId = getPart("input-device").value;
  const stream = await navigator.mediaDevices.getUserMedia({
    audio: {
      deviceId: selectedId ? { exact: selectedId } : undefined,
      echoCancellation: false,
      noiseSuppression: false,
      autoGainControl: false,
    },
  });
  const [track] = stream.getAudioTracks();
  if (activeSession !== session) {
    track.stop();
    return;
  }
  session.track?.stop();
  session.sourceNode?.disconnect();
  session.track = track;
  session.sourceNode = session.context.createMediaStreamSource(stream);
  session.sourceNode.connect(session.workletNode);
  track.onended = () => stopSession("The microphone was unplugged or switched off. Choose one, then press Start.");
  await refreshDevices();
}

function rejectOutputDevice() {
  getPart("output-device").value = "";
  throw new Error("that output device is not allowed. Open the app outside any frame.");
}

async function connectOutput(session) {
  const { context, workletNode } = session;
  const deviceId = getPart("output-device").value;
  // In a cross-origin frame, even selecting the default device can be forbidden.
  if (context.sinkId === deviceId) return;
  if (context.setSinkId) {
    await context.setSinkId(deviceId).catch(rejectOutputDevice);
    return;
  }
  // Only Chromium has AudioContext.setSinkId. An <audio> element works elsewhere, with more latency.
  workletNode.disconnect();
  session.audioElement?.pause();
  if (!deviceId) {
    workletNode.connect(context.destination);
    return;
  }
  session.audioElement = new Audio();
  session.audioElement.srcObject = workletNode.connect(context.createMediaStreamDestination()).stream;
  await session.audioElement.setSinkId(deviceId);
  await session.audioElement.play();
}

/** Run `step` on the active session, if any, and stop that session if the step throws. */
async function runSessionStep(step) {
  const session = activeSession;
  if (!session) return;
  try {
    await step(session);
  } catch (error) {
    if (activeSession !== session) return;
    stopSession(MEDIA_ERROR_MESSAGES[error.name] ?? `The audio could not be started: ${error.message}`);
  }
}

async function buildAudioGraph(session) {
  await session.context.audioWorklet.addModule(workletUrl);
  session.workletNode = new AudioWorkletNode(session.context, "streaming-processor", {
    channelCount: 1,
    channelCountMode: "explicit",
    outputChannelCount: [1],
  });
  session.workletNode.connect(session.context.destination);
  session.workletNode.port.onmessage = ({ data }) => {
    if (activeSession === session) handleWorkletStats(session, data);
  };
  await connectInput(session);
  if (activeSession !== session) return;
  await connectOutput(session);

  const { port1, port2 } = new MessageChannel();
  session.worker = new Worker(workerUrl);
  session.worker.onmessage = ({ data }) => {
    if (activeSession === session) handleServerMessage(session, data);
  };
  session.worker.postMessage({ port: port1 }, [port1]);
  session.workletNode.port.postMessage({ port: port2 }, [port2]);
  setStatus("Preparing the voice…");
  trigger("submit");
}

function startSession() {
  if (!navigator.mediaDevices) {
    setStatus("Browsers allow a microphone only over HTTPS, or at localhost.", true);
    return;
  }
  activeSession = {
    context: new AudioContext({ latencyHint: "interactive" }),
    droppedSeconds: { server: 0, client: 0 }, // The latest running total from each side.
    totalDroppedSeconds: 0,
    lastDropTime: 0,
  };
  getPart("start").textContent = "Stop";
  setStatus("Waiting for the microphone…");
  runSessionStep(buildAudioGraph);
}

function stopSession(errorMessage = "") {
  const session = activeSession;
  if (!session) return;
  if (session.recording) stopRecording(session);
  session.track?.stop();
  session.worker?.terminate();
  session.audioElement?.pause();
  session.context.close();
  activeSession = null;
  getPart("start").textContent = "Start";
  getPart("record").disabled = true;
  getPart("input-level").value = MIN_LEVEL_DB;
  getPart("output-level").value = MIN_LEVEL_DB;
  getPart("latency").textContent = "";
  setStatus(errorMessage, errorMessage !== "");
}

/** Handle the tab's response to "submit", or to a change of settings: a ticket or an error. */
function handleTicket({ detail: response }) {
  const session = activeSession;
  if (!session?.worker || !response) return;
  if (response.error) {
    if (!session.isStreaming) stopSession(response.error); // Otherwise the previous voice continues.
    return;
  }
  const url = new URL(CONFIG.websocketPath, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  session.wavComment = response.comment;
  const handshake = { ticket: response.ticket, rate: session.context.sampleRate };
  session.worker.postMessage({ url: url.href, handshake });
}

function handleServerMessage(session, message) {
  if (message.error) {
    stopSession(message.error);
  } else if (message.chunk) {
    session.isStreaming = true;
    session.realTimeFactor = null;
    session.droppedSeconds.server = 0;
    getPart("record").disabled = false;
  } else {
    session.realTimeFactor = message.load;
    updateDroppedAudio(session, "server", message.dropped);
  }
}

function updateDroppedAudio(session, side, droppedSeconds) {
  const increaseSeconds = droppedSeconds - session.droppedSeconds[side];
  session.droppedSeconds[side] = droppedSeconds;
  if (increaseSeconds > 0) {
    session.totalDroppedSeconds += increaseSeconds;
    session.lastDropTime = Date.now();
  }
}

function handleWorkletStats(session, { inputPeak, outputPeak, latencySamples, droppedSamples, recordedPcm }) {
  const { context, recording } = session;
  getPart("input-level").value = toDecibels(inputPeak);
  getPart("output-level").value = toDecibels(outputPeak);
  updateDroppedAudio(session, "client", droppedSamples / context.sampleRate);
  if (recording && recordedPcm) {
    recording.blocks.push(recordedPcm);
    recording.sampleCount += recordedPcm.length;
    if (recording.sampleCount > MAX_RECORDING_SECONDS * context.sampleRate) stopRecording(session);
  }
  if (session.isStreaming && latencySamples !== null) showLatency(session, latencySamples / context.sampleRate);
}

function showLatency(session, roundTripSeconds) {
  const { context, track, realTimeFactor } = session;
  const deviceSeconds = (track.getSettings().latency ?? 0) + context.baseLatency + (context.outputLatency ?? 0);
  let text = `Round trip ${toMilliseconds(roundTripSeconds)} ms, and about ${toMilliseconds(deviceSeconds)} ms in your devices.`;
  if (realTimeFactor) text += ` Conversion takes ${Math.round(100 * realTimeFactor)}% of real time.`;
  getPart("latency").textContent = text;
  if (Date.now() - session.lastDropTime < DROP_WARNING_MS) {
    setStatus(
      `Overloaded: ${session.totalDroppedSeconds.toFixed(2)} s of audio was dropped to keep the latency low. ` +
        "Try a longer chunk, or close other programs.",
      true,
    );
  } else {
    setStatus("Live.");
  }
}

/** Return a mono 16-bit WAV file, with `comment` in its INFO chunk. */
function encodeWav({ blocks, sampleCount }, sampleRate, comment) {
  const packUint32 = (...values) => new Uint32Array(values);
  const packUint16 = (...values) => new Uint16Array(values);
  const pcmFormatTag = 1;
  const channelCount = 1;
  const bytesPerSample = 2;
  const formatChunk = [
    "fmt ",
    packUint32(16),
    packUint16(pcmFormatTag, channelCount),
    packUint32(sampleRate, bytesPerSample * sampleRate),
    packUint16(bytesPerSample, 8 * bytesPerSample),
  ];
  const commentBytes = new TextEncoder().encode(`${comment}\0`);
  const padding = "\0".repeat(commentBytes.length % 2); // RIFF chunks have even sizes.
  const info = new Blob(["INFOICMT", packUint32(commentBytes.length), commentBytes, padding]);
  const infoChunk = ["LIST", packUint32(info.size), info];
  const dataChunk = ["data", packUint32(bytesPerSample * sampleCount), ...blocks];
  const body = new Blob(["WAVE", ...formatChunk, ...infoChunk, ...dataChunk]);
  return new Blob(["RIFF", packUint32(body.size), body], { type: "audio/wav" });
}

function startRecording(session) {
  session.recording = { blocks: [], sampleCount: 0 };
  session.workletNode.port.postMessage({ isRecording: true });
  getPart("record").textContent = "Stop recording";
}

function stopRecording(session) {
  const { recording } = session;
  session.recording = null;
  session.workletNode.port.postMessage({ isRecording: false });
  getPart("record").textContent = "Record";
  if (recording.sampleCount === 0) return;
  const [player, link] = getPart("recording").children;
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(encodeWav(recording, session.context.sampleRate, session.wavComment));
  player.src = link.href;
  getPart("recording").hidden = false;
}

element.addEventListener("ticket", handleTicket);
getPart("start").onclick = () => (activeSession ? stopSession() : startSession());
getPart("record").onclick = () => (activeSession.recording ? stopRecording(activeSession) : startRecording(activeSession));
getPart("input-device").onfocus = requestDeviceLabels;
getPart("output-device").onfocus = requestDeviceLabels;
getPart("input-device").onchange = () => runSessionStep(connectInput);
getPart("output-device").onchange = () => runSessionStep(connectOutput);
if (!("setSinkId" in HTMLMediaElement.prototype)) {
  getPart("output-device").disabled = true;
  getPart("output-device").title = "This browser plays only to the default device.";
}
if (navigator.mediaDevices) {
  navigator.mediaDevices.addEventListener("devicechange", refreshDevices);
  refreshDevices();
}
