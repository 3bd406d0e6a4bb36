// AudioWorklet that splits microphone input into frames, and plays the converted frames through a
// jitter buffer. Positions count microphone samples, so the round-trip latency is exact.

const HEADER_BYTES = 4;
const BYTES_PER_SAMPLE = 2;
const INT16_MAX = 32767;
const INT16_SCALE = 32768;
const JITTER_MARGIN_SAMPLES = 0.01 * sampleRate; // Buffered to absorb a late frame.
const MAX_BURST_SAMPLES = 0.1 * sampleRate; // A longer queue, beyond one chunk, is cut at once.
const MAX_IN_FLIGHT_SAMPLES = 0.6 * sampleRate;
// A converted frame ends one look-ahead before the input frame that produced it.
const MAX_LOOK_AHEAD_SAMPLES = 0.05 * sampleRate;
const STATS_INTERVAL_SAMPLES = 0.05 * sampleRate;
const TRIM_INTERVAL_SAMPLES = sampleRate;
const FADE_SAMPLES = 0.003 * sampleRate;

class StreamingProcessor extends AudioWorkletProcessor {
  position = 0;
  lastStatsPosition = 0;
  droppedSamples = 0;
  inputPeak = 0;
  outputPeak = 0;
  // After a discontinuity, playback cross-fades from `fadeOutSample`, with `fadeInGain` from 0 to 1.
  fadeInGain = 0;
  fadeOutSample = 0;
  lastOutputSample = 0;
  recordedSamples = null; // An array while recording.

  constructor() {
    super();
    this.resetStream(0);
    this.port.onmessage = ({ data }) => {
      if (data.port) {
        this.workerPort = data.port;
        this.workerPort.onmessage = (event) => this.handleWorkerMessage(event.data);
      }
      if ("isRecording" in data) this.recordedSamples = data.isRecording ? [] : null;
    };
  }

  /** Start a stream with frames of `chunkSamples`. A size of 0 pauses capture. */
  resetStream(chunkSamples) {
    this.chunkSamples = chunkSamples;
    this.capturedSamples = 0;
    this.inFlightEndPositions = [];
    this.playbackBlocks = [];
    this.queuedSamples = 0;
    this.minQueuedSamples = Infinity;
    this.latencySamples = null;
    this.startPosition = this.position;
    this.lastTrimPosition = this.position;
    this.isSettled = false;
  }

  handleWorkerMessage(data) {
    if (data instanceof ArrayBuffer) this.enqueueFrame(data);
    else this.resetStream(data.chunkSamples);
  }

  enqueueFrame(frame) {
    const samples = new Int16Array(frame, HEADER_BYTES);
    const startPosition = new DataView(frame).getUint32(0, true);
    const inFlight = this.inFlightEndPositions;
    // `| 0` makes a difference of positions wrap at 32 bits, as the header does.
    while (inFlight.length && ((inFlight[0] - startPosition - samples.length) | 0) <= MAX_LOOK_AHEAD_SAMPLES) {
      inFlight.shift();
    }
    if (samples.length) this.playbackBlocks.push({ startPosition, samples, offset: 0 });
    this.queuedSamples += samples.length;
    if (this.queuedSamples > this.chunkSamples + MAX_BURST_SAMPLES) {
      const excessSamples = this.queuedSamples - this.chunkSamples - JITTER_MARGIN_SAMPLES;
      this.discardSamples(excessSamples);
      this.droppedSamples += excessSamples;
    }
  }

  discardSamples(sampleCount) {
    let remainingSamples = Math.floor(sampleCount);
    while (remainingSamples && this.playbackBlocks.length) {
      remainingSamples -= this.dequeueSamples(remainingSamples);
    }
    this.startCrossFade();
  }

  startCrossFade() {
    this.fadeInGain = 0;
    this.fadeOutSample = this.lastOutputSample;
  }

  /** Consume up to `maxSamples` of the first block, and return how many were consumed. */
  dequeueSamples(maxSamples) {
    const block = this.playbackBlocks[0];
    const sampleCount = Math.min(maxSamples, block.samples.length - block.offset);
    this.queuedSamples -= sampleCount;
    block.offset += sampleCount;
    if (block.offset === block.samples.length) this.playbackBlocks.shift();
    return sampleCount;
  }

  captureSample(sample, position) {
    if (this.capturedSamples === 0) {
      this.frame = new DataView(new ArrayBuffer(HEADER_BYTES + BYTES_PER_SAMPLE * this.chunkSamples));
    }
    const byteOffset = HEADER_BYTES + BYTES_PER_SAMPLE * this.capturedSamples;
    this.frame.setInt16(byteOffset, INT16_MAX * Math.max(-1, Math.min(1, sample)), true);
    this.capturedSamples += 1;
    if (this.capturedSamples === this.chunkSamples) this.sendFrame(position + 1);
  }

  sendFrame(endPosition) {
    this.capturedSamples = 0;
    // Backpressure: on a slow network, drop input rather than queue it.
    if (this.inFlightEndPositions.length * this.chunkSamples > MAX_IN_FLIGHT_SAMPLES) {
      this.droppedSamples += this.chunkSamples;
      return;
    }
    this.frame.setUint32(0, endPosition - this.chunkSamples, true);
    this.inFlightEndPositions.push(endPosition);
    this.workerPort.postMessage(this.frame.buffer, [this.frame.buffer]);
  }

  renderSample(position) {
    const block = this.playbackBlocks[0];
    if (block) {
      this.latencySamples = (position - block.startPosition - block.offset) | 0;
      this.fadeInGain = Math.min(1, this.fadeInGain + 1 / FADE_SAMPLES);
      const sample = block.samples[block.offset] / INT16_SCALE;
      this.lastOutputSample = this.fadeInGain * sample + (1 - this.fadeInGain) * this.fadeOutSample;
      this.dequeueSamples(1);
    } else {
      // Underrun: decay to silence without a click.
      if (this.fadeInGain > 0) this.startCrossFade();
      this.fadeOutSample *= 1 - 1 / FADE_SAMPLES;
      this.lastOutputSample = this.fadeOutSample;
    }
    return this.lastOutputSample;
  }

  /** Discard the part of the buffer that a whole interval did not need: it only adds latency. */
  trimJitterBuffer() {
    this.minQueuedSamples = Math.min(this.minQueuedSamples, this.queuedSamples);
    if (this.position - this.lastTrimPosition < TRIM_INTERVAL_SAMPLES) return;
    if (this.minQueuedSamples > 2 * JITTER_MARGIN_SAMPLES) {
      const excessSamples = this.minQueuedSamples - JITTER_MARGIN_SAMPLES;
      this.discardSamples(excessSamples);
      // Jitter is normal while a stream starts, so it is not reported as dropped audio.
      if (this.isSettled) this.droppedSamples += excessSamples;
    }
    this.isSettled = this.latencySamples !== null && this.position - this.startPosition > 2 * TRIM_INTERVAL_SAMPLES;
    this.lastTrimPosition = this.position;
    this.minQueuedSamples = Infinity;
  }

  postStats() {
    const { inputPeak, outputPeak, latencySamples, droppedSamples } = this;
    const recordedPcm = this.recordedSamples
      ? Int16Array.from(this.recordedSamples.splice(0), (sample) => INT16_MAX * sample)
      : null;
    this.port.postMessage({ inputPeak, outputPeak, latencySamples, droppedSamples, recordedPcm });
    this.lastStatsPosition = this.position;
    this.inputPeak = 0;
    this.outputPeak = 0;
  }

  process([[input]], [[output]]) {
    for (let index = 0; index < output.length; index++) {
      const sample = input ? input[index] : 0;
      if (this.chunkSamples > 0) this.captureSample(sample, this.position + index);
      output[index] = this.renderSample(this.position + index);
      this.inputPeak = Math.max(this.inputPeak, Math.abs(sample));
      this.outputPeak = Math.max(this.outputPeak, Math.abs(output[index]));
    }
    this.position += output.length;
    this.recordedSamples?.push(...output);
    this.trimJitterBuffer();
    if (this.position - this.lastStatsPosition >= STATS_INTERVAL_SAMPLES) this.postStats();
    return true;
  }
}

registerProcessor("streaming-processor", StreamingProcessor);
