"""Tiny models with random weights, saved in the formats that their publishers use."""

import json
import re

import torch
import transformers
from torch import nn

TINY_CONFIG = {
    "hidden_size": 64,
    "num_attention_heads": 1,
    "num_hidden_layers": 2,
    "intermediate_size": 32,
    "conv_dim": (16,) * 7,
}
EMOTION_LABELS = ["neu", "hap", "ang", "sad"]
SPEECHBRAIN_ECAPA_CONFIG = """
pretrained_path: speechbrain/not-used
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: 24
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: 24
    channels: [16, 16, 16, 16, 48]
    attention_channels: 8
    lin_neurons: 12
classifier: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier
    input_size: 12
    out_neurons: 4
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        embedding_model: !ref <embedding_model>
        classifier: !ref <classifier>
        label_encoder: !ref <label_encoder>
    paths:
        embedding_model: !ref <pretrained_path>/embedding_model.ckpt
        classifier: !ref <pretrained_path>/classifier.ckpt
        label_encoder: !ref <pretrained_path>/label_encoder.txt
"""
SPEECHBRAIN_WAV2VEC2_CONFIG = """
pretrained_path: speechbrain/not-used
wav2vec2: !new:speechbrain.integrations.huggingface.wav2vec2.Wav2Vec2
    source: {encoder}
    output_norm: True
    freeze: True
    save_path: wav2vec2_checkpoints
avg_pool: !new:speechbrain.nnet.pooling.StatisticsPooling
    return_std: False
output_mlp: !new:speechbrain.nnet.linear.Linear
    input_size: 64
    n_neurons: 4
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
modules:
    wav2vec2: !ref <wav2vec2>
    avg_pool: !ref <avg_pool>
    output_mlp: !ref <output_mlp>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        output_mlp: !ref <output_mlp>
        label_encoder: !ref <label_encoder>
    paths:
        output_mlp: !ref <pretrained_path>/output_mlp.ckpt
        label_encoder: !ref <pretrained_path>/label_encoder.txt
"""


def write_transformers_model(directory, model_class, **config_options):
    """Save a wav2vec 2.0-style model with its feature extractor, and return the network."""
    torch.manual_seed(0)
    network = model_class(model_class.config_class(**TINY_CONFIG, **config_options)).eval()
    network.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return network


def write_ctc_model(directory, alphabet):
    """Save a HuBERT CTC model with a tokenizer for `alphabet`."""
    directory.mkdir()
    vocabulary = {token: index for index, token in enumerate(["<pad>", "<unk>", "|", *alphabet])}
    (directory / "vocab.json").write_text(json.dumps(vocabulary))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(directory / "vocab.json"))
    tokenizer.save_pretrained(directory)
    write_transformers_model(directory, transformers.HubertForCTC, vocab_size=len(tokenizer))


def write_speechbrain_model(directory, config_text):
    """Save the model that `config_text` defines, and return its modules by name."""
    from hyperpyyaml import load_hyperpyyaml

    torch.manual_seed(0)
    directory.mkdir()
    (directory / "hyperparams.yaml").write_text(config_text)
    hyperparameters = load_hyperpyyaml(config_text)
    hyperparameters["label_encoder"].update_from_iterable(EMOTION_LABELS)
    hyperparameters["label_encoder"].save(directory / "label_encoder.txt")
    for name in set(hyperparameters["pretrainer"].loadables) - {"label_encoder"}:
        torch.save(hyperparameters[name].state_dict(), directory / f"{name}.ckpt")
    return {name: module.eval() for name, module in hyperparameters["modules"].items()}


def write_utmos_checkpoint(path):
    """Save a UTMOS checkpoint, and return a reference implementation of its prediction."""
    torch.manual_seed(0)
    encoder = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**TINY_CONFIG)).eval()
    lstm = nn.LSTM(64 + 8, 6, batch_first=True, bidirectional=True)
    head = nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 1))
    embeddings = {"domain_emb": torch.randn(1, 4), "judge_emb": torch.randn(1, 4)}
    weights = _add_prefix("wav2vec2.", _convert_to_fairseq(encoder, uses_layer_norm=False))
    weights |= _add_prefix("blstm.", lstm.state_dict())
    weights |= _add_prefix("projection.", head.state_dict())
    torch.save(weights | embeddings, path)

    def predict_mos(waveform):
        features = encoder(waveform[None]).last_hidden_state
        conditioning = [vector.expand(1, features.shape[1], 4) for vector in embeddings.values()]
        lstm_output, _ = lstm(torch.cat([features, *conditioning], 2))
        return (head(lstm_output).mean() * 2 + 3).item()

    return predict_mos


def write_wavlm_verifier_checkpoint(path, channels=16):
    """Save a checkpoint with the keys of UniSpeech's WavLM speaker verifier."""
    torch.manual_seed(0)
    layers = {
        "layer1.conv": nn.Conv1d(64, channels, 5),
        "layer1.bn": nn.BatchNorm1d(channels),
        "conv": nn.Conv1d(3 * channels, 24, 1),
        "pooling.linear1": nn.Conv1d(24, 8, 1),
        "pooling.linear2": nn.Conv1d(8, 24, 1),
        "bn": nn.BatchNorm1d(48),
        "linear": nn.Linear(48, 10),
    }
    for block in ("layer2", "layer3", "layer4"):
        for number in (1, 2):
            layers[f"{block}.Conv1dReluBn{number}.conv"] = nn.Conv1d(channels, channels, 1)
            layers[f"{block}.Conv1dReluBn{number}.bn"] = nn.BatchNorm1d(channels)
            layers[f"{block}.SE_Connect.linear{number}"] = nn.Linear(channels, channels)
        for index in range(7):
            layers[f"{block}.Res2Conv1dReluBn.convs.{index}"] = nn.Conv1d(2, 2, 3)
            layers[f"{block}.Res2Conv1dReluBn.bns.{index}"] = nn.BatchNorm1d(2)
    config = transformers.WavLMConfig(
        **TINY_CONFIG, feat_extract_norm="layer", do_stable_layer_norm=True
    )
    encoder_weights = _convert_to_fairseq(transformers.WavLMModel(config), uses_layer_norm=True)
    weights = _add_prefix("feature_extract.model.", encoder_weights)
    weights["feature_weight"] = torch.randn(3)
    for name, layer in layers.items():
        weights |= _add_prefix(f"{name}.", layer.state_dict())
    torch.save({"model": weights}, path)


def _convert_to_fairseq(network, uses_layer_norm):
    """Return a transformers encoder's state dict with the keys that fairseq and WavLM use."""
    substitutions = {
        r"(conv_layers\.\d)\.conv": r"\1.0",
        r"(conv_layers\.\d)\.layer_norm": r"\1.2.1" if uses_layer_norm else r"\1.2",
        r"(encoder\.layers\.\d)\.layer_norm": r"\1.self_attn_layer_norm",
        r"feature_projection\.layer_norm": "layer_norm",
        r"feature_projection\.projection": "post_extract_proj",
        r"pos_conv_embed\.conv": "pos_conv.0",
        r"parametrizations\.weight\.original0": "weight_g",
        r"parametrizations\.weight\.original1": "weight_v",
        r"\.attention\.": ".self_attn.",
        r"feed_forward\.intermediate_dense": "fc1",
        r"feed_forward\.output_dense": "fc2",
        "gru_rel_pos_linear": "grep_linear",
        "gru_rel_pos_const": "grep_a",
        "rel_attn_embed": "relative_attention_bias",
        "masked_spec_embed": "mask_emb",
    }
    weights = network.state_dict()
    for pattern, replacement in substitutions.items():
        weights = {re.sub(pattern, replacement, key): tensor for key, tensor in weights.items()}
    return weights


def _add_prefix(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}
