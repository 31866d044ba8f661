"""A small random model of every backbone that KerasHub exports, and inputs for it."""

# ruff: noqa: C408  (these are keyword arguments, and read best as such)

import inspect

import keras
import keras_hub
import numpy as np

from tests.support.keras_models import randomize

CLASSES = vars(keras_hub.layers) | vars(keras_hub.models)
VOCABULARY = 37
IMAGE = (32, 32, 3)

# Most classes name their sizes alike. An argument that a class has is taken from here.
USUAL = {
    **dict.fromkeys(["vocabulary_size", "vocab_size", "text_vocab_size"], VOCABULARY),
    **dict.fromkeys(["num_heads", "num_query_heads", "num_attention_heads"], 4),
    **dict.fromkeys(["hidden_dim", "hidden_size", "embedding_dim", "qformer_hidden_dim"], 24),
    **dict.fromkeys(["intermediate_dim", "mlp_dim", "moe_intermediate_dim"], 20),
    **dict.fromkeys(["shared_expert_intermediate_dim", "shared_expert_intermediate_size"], 10),
    **dict.fromkeys(["head_dim", "head_size", "linear_key_head_dim", "linear_value_head_dim"], 6),
    **dict.fromkeys(["max_sequence_length", "max_position_embeddings"], 64),
    **dict.fromkeys(["sliding_window", "sliding_window_size"], 6),
    "num_layers": 2,
    "num_key_value_heads": 2,
    "num_experts": 3,
    "top_k": 2,
    "patch_size": 8,
    "image_size": 32,
    "projection_dim": 10,
    "num_query_tokens": 3,
}


def make(name, /, **given):
    cls = CLASSES[name]
    parameters = inspect.signature(cls.__init__).parameters
    usual = {key: value for key, value in USUAL.items() if key in parameters}
    shape = parameters.get("image_shape")
    if shape and shape.default != (None, None, 3):
        usual["image_shape"] = IMAGE
    return cls(**usual | SPECIAL.get(name.removesuffix("Backbone"), dict)() | given)


def backbone(family, **given):
    return make(f"{family}Backbone", **given)


def _pair(family):
    return {
        side + "_encoder": make(f"{family}{side.title()}Encoder") for side in ("vision", "text")
    }


def _encoder_and_decoder():
    sizes = {"hidden_dim": 24, "intermediate_dim": 20, "num_layers": 2, "head_dim": 6}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    sizes["layer_types"] = ["sliding_attention", "full_attention"]
    return {f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes}


def _resnet(stages, **given):
    return backbone(
        "ResNet",
        stackwise_num_filters=[64] + [6] * (stages - 1),
        stackwise_num_blocks=[1] * stages,
        stackwise_num_strides=[1] + [2] * (stages - 1),
        **given,
    )


def _mobilenet_v5():
    blocks = {
        "block_types": ["er", "uir"], "num_filters": [8, 16], "strides": [2, 1],
        "act_layers": ["relu", "gelu"], "exp_ratios": [2.0, 2.0], "se_ratios": [0.0, 0.0],
        "dw_kernel_sizes": [0, 3], "exp_kernel_sizes": [3, 0], "pw_kernel_sizes": [1, 0],
        "use_cpe": [False, False],
    }  # fmt: skip
    idle = "dw_start_kernel_sizes dw_end_kernel_sizes num_heads key_dims value_dims kv_strides"
    blocks |= {key: [0, 0] for key in idle.split()}
    stackwise = {f"stackwise_{key}": [value] for key, value in blocks.items()}
    return stackwise | {"stackwise_num_blocks": [2], "use_msfa": False, "num_features": 8}


def _stable_diffusion():
    from keras_hub.src.models.vae.vae_backbone import VAEBackbone

    clips = {name: make("CLIPTextEncoder", intermediate_output_index=-2, name=name)
             for name in ("clip_l", "clip_g")}  # fmt: skip
    return dict(
        mmdit_patch_size=2, mmdit_hidden_dim=16, mmdit_num_layers=1, mmdit_num_heads=2,
        mmdit_position_size=16, mmdit_qk_norm=None, mmdit_dual_attention_indices=None,
        vae=VAEBackbone([32] * 4, [1] * 4, [32] * 4, [1] * 4, "mode", name="vae"), **clips,
    )  # fmt: skip


# fmt: off
SPECIAL = {
    "BASNet": lambda: dict(image_encoder=_resnet(6), num_classes=1),
    "BLIP2": lambda: dict(
        vision_encoder=make(
            "BLIP2VisionEncoder", use_patch_bias=True, use_class_token=True, use_mha_bias=True,
            use_mlp_bias=True, dropout_rate=0.0, layer_norm_epsilon=1e-6, initializer_range=0.02),
        qformer=make("BLIP2QFormer", vision_dim=24, cross_attention_frequency=1, dropout=0.0,
                     layer_norm_epsilon=1e-6),
        language_model=make("BLIP2CustomOPT", dropout=0.0)),
    "CLIP": lambda: _pair("CLIP"),
    "CSPNet": lambda: dict(
        stem_filters=8, stem_kernel_size=3, stem_strides=1, stackwise_depth=[1, 1],
        stackwise_strides=[1, 2], stackwise_num_filters=[8, 16], block_type="dark_block",
        stage_type="csp", expand_ratio=(2.0, 1.0), bottle_ratio=(0.5, 1.0), block_ratio=(1.0, 0.5)),
    "DFine": lambda: dict(
        backbone=backbone("HGNetV2", out_features=["stage1", "stage2"]),
        decoder_in_channels=[16, 16], encoder_hidden_dim=16, num_denoising=0, num_labels=3,
        hidden_dim=16, learn_initial_query=False, num_queries=5, anchor_image_size=(32, 32),
        feat_strides=[4, 8], num_feature_levels=2, encoder_in_channels=[16, 24],
        encode_proj_layers=[1], encoder_ffn_dim=20, num_encoder_layers=1, hidden_expansion=0.5,
        depth_multiplier=0.5, eval_idx=-1, num_decoder_layers=1, decoder_attention_heads=2,
        decoder_ffn_dim=20, decoder_n_points=[2, 2], lqe_hidden_dim=8, num_lqe_layers=2,
        out_features=["stage1", "stage2"], image_shape=IMAGE),
    "DebertaV3": lambda: dict(bucket_size=8),
    "DeepLabV3": lambda: dict(
        image_encoder=_resnet(2), low_level_feature_key="P2", spatial_pyramid_pooling_key="P3",
        upsampling_size=2, dilation_rates=[2, 3], projection_filters=4),
    "DenseNet": lambda: dict(stackwise_num_repeats=[1, 2], growth_rate=4),
    "DepthAnything": lambda: dict(
        image_encoder=backbone("DINOV2", apply_layernorm=True), reassemble_factors=[2, 1],
        neck_hidden_dims=[4, 8], fusion_hidden_dim=8, head_hidden_dim=4, head_in_index=-1,
        feature_keys=["stage1", "stage2"]),
    "DINOV2": lambda: dict(position_embedding_shape=(48, 48)),
    "DINOV3": lambda: dict(num_heads=2),
    "EdRec": lambda: dict(num_layers_enc=1, num_layers_dec=1),
    "EfficientNet": lambda: dict(
        stackwise_kernel_sizes=[3, 5], stackwise_num_repeats=[1, 2],
        stackwise_input_filters=[8, 8], stackwise_output_filters=[8, 16],
        stackwise_expansion_ratios=[1, 2], stackwise_squeeze_and_excite_ratios=[0.0, 0.25],
        stackwise_strides=[1, 2], stackwise_block_types=["fused", "v1"],
        stackwise_width_coefficients=[1.0, 1.0], stackwise_depth_coefficients=[1.0, 1.0],
        stackwise_force_input_filters=[0, 0], stackwise_nores_option=[False, False]),
    "Flux": lambda: dict(
        input_channels=8, hidden_size=24, mlp_ratio=2.0, num_heads=2, depth=1,
        depth_single_blocks=1, axes_dim=[4, 4, 4], theta=10000, use_bias=True,
        image_shape=(5, 8), text_shape=(3, 8), image_ids_shape=(5, 3), text_ids_shape=(3, 3),
        y_shape=(8,)),
    "Gemma": lambda: dict(use_sliding_window_attention=True),
    "Gemma3": lambda: dict(use_sliding_window_attention=True),
    "Gemma3n": lambda: dict(
        text_hidden_size=24, num_hidden_layers=2, pad_token_id=0, intermediate_size=[20, 20],
        hidden_activation="gelu_approximate", layer_types=["sliding_attention", "full_attention"],
        rope_theta=10000.0, vocab_size_per_layer_input=VOCABULARY, hidden_size_per_layer_input=2,
        altup_num_inputs=2, laurel_rank=2),
    "GPTNeoX": lambda: dict(hidden_dim=32, rotary_percentage=0.5),
    "HGNetV2": lambda: dict(
        depths=[1, 1], embedding_size=8, hidden_sizes=[16, 24], stem_channels=[3, 8, 8],
        hidden_act="relu", use_learnable_affine_block=True, apply_downsample=[False, True],
        stackwise_stage_filters=[[8, 8, 16, 1, 1, 3], [16, 8, 24, 1, 2, 3]],
        use_lightweight_conv_block=[False, True]),
    "MetaCLIP2": lambda: _pair("MetaCLIP2"),
    "MiT": lambda: dict(
        layerwise_depths=[1, 1], layerwise_num_heads=[1, 2], layerwise_sr_ratios=[2, 1],
        max_drop_path_rate=0.1, layerwise_patch_sizes=[7, 3], layerwise_strides=[4, 2],
        hidden_dims=[8, 12], image_shape=IMAGE),
    "MobileNet": lambda: dict(
        stackwise_expansion=[[16, 24]], stackwise_num_blocks=[2], stackwise_num_filters=[[8, 8]],
        stackwise_kernel_size=[[3, 5]], stackwise_num_strides=[[2, 1]],
        stackwise_se_ratio=[[None, 0.25]], stackwise_activation=[["relu", "hard_swish"]],
        stackwise_padding=[[1, 2]], output_num_filters=16, depthwise_filters=8,
        depthwise_stride=2, depthwise_residual=False, last_layer_filter=16,
        squeeze_and_excite=0.5),
    "MobileNetV5": _mobilenet_v5,
    "Moonshine": lambda: dict(
        filter_dim=24, encoder_num_layers=1, decoder_num_layers=1, encoder_num_heads=2,
        decoder_num_heads=2),
    "PaliGemma": lambda: dict(
        vit_patch_size=16, vit_num_heads=2, vit_hidden_dim=8, vit_num_layers=1,
        vit_intermediate_dim=8),
    "PARSeq": lambda: dict(
        image_encoder=backbone("ViT", use_class_token=False), max_label_length=20,
        decoder_hidden_dim=24, num_decoder_layers=1, num_decoder_heads=2, decoder_mlp_dim=20),
    "Qwen3_5": lambda: dict(
        layer_types=["linear_attention", "full_attention"], head_dim=8, linear_num_key_heads=2,
        linear_num_value_heads=2),
    "Qwen3_5Moe": lambda: SPECIAL["Qwen3_5"](),
    "ResNet": lambda: dict(
        input_conv_filters=[64], input_conv_kernel_sizes=[5], stackwise_num_filters=[64, 8],
        stackwise_num_blocks=[1, 2], stackwise_num_strides=[1, 2], block_type="basic_block"),
    "RetinaNet": lambda: dict(image_encoder=_resnet(4), min_level=3, max_level=6, use_p5=True),
    "RWKV7": lambda: dict(gate_lora=4, mv_lora=4, aaa_lora=4, decay_lora=4),
    "SAM": lambda: dict(
        image_encoder=backbone("ViTDet"),
        prompt_encoder=make("SAMPromptEncoder", hidden_size=8, image_embedding_size=(4, 4),
                            input_image_size=IMAGE[:2]),
        mask_decoder=make("SAMMaskDecoder", hidden_size=8, embedding_dim=8, num_heads=2,
                          iou_head_hidden_dim=8)),
    "SAM3PromptableConcept": lambda: dict(
        vision_encoder=make(
            "SAM3VisionEncoder", num_heads=2, fpn_hidden_dim=32, pretrain_image_shape=IMAGE,
            fpn_scale_factors=[4.0, 2.0, 1.0, 0.5], window_size=2, global_attn_indexes=[1]),
        text_encoder=make("SAM3TextEncoder", num_layers=1),
        geometry_encoder=make("SAM3GeometryEncoder", num_layers=1, hidden_dim=32, roi_size=2),
        detr_encoder=make("SAM3DetrEncoder", num_layers=1, hidden_dim=32),
        detr_decoder=make("SAM3DetrDecoder", num_layers=1, hidden_dim=32, num_queries=3),
        mask_decoder=make("SAM3MaskDecoder", num_upsampling_stages=3, hidden_dim=32)),
    "SegFormer": lambda: dict(image_encoder=backbone("MiT"), projection_filters=8),
    "SigLIP": lambda: _pair("SigLIP"),
    "SigLIPTextEncoder": lambda: dict(projection_dim=24, max_sequence_length=9),
    "SmolLM3": lambda: dict(
        attention_bias=False, attention_dropout=0.0, rope_layer_enabled_list=[True, False],
        layer_types=["attention"] * 2, mlp_bias=False, layer_norm_epsilon=1e-5,
        rope_theta=10000.0, partial_rotary_factor=1.0),
    "StableDiffusion3": _stable_diffusion,
    "SwinTransformer": lambda: dict(
        embed_dim=8, depths=[2, 2], num_heads=[2, 4], window_size=4, patch_size=4),
    "T5Gemma": _encoder_and_decoder,
    "T5Gemma2": _encoder_and_decoder,
    "VGG": lambda: dict(stackwise_num_repeats=[1, 2], stackwise_num_filters=[4, 6]),
    "VideoPrism": lambda: dict(
        num_frames=2, num_spatial_layers=1, num_temporal_layers=1, num_auxiliary_layers=0,
        vocabulary_size=0),
    "ViTDet": lambda: dict(
        global_attention_layer_indices=[1], num_output_channels=8, window_size=2,
        image_shape=IMAGE),
    "Whisper": lambda: dict(num_mels=5, max_encoder_sequence_length=64),
    "Xception": lambda: dict(
        stackwise_conv_filters=[[4, 6], [6, 8], [8, 8]], stackwise_pooling=[False, True, False]),
}
# fmt: on


def families():
    """Every backbone once, without its suffix."""
    bases = keras_hub.models.Backbone, keras_hub.models.FeaturePyramidBackbone
    classes = {c for c in CLASSES.values() if inspect.isclass(c) and issubclass(c, bases[0])}
    names = (c.__name__ for c in classes - set(bases))
    return sorted(name.removesuffix("Backbone") for name in names if name.endswith("Backbone"))


def random_model(family, **given):
    keras.utils.set_random_seed(0)
    return randomize(backbone(family, **given))


def inputs_for(model, sample):
    """In the model's own structure. Masks pad the second row, and in sample 1 all of the third."""
    rng = np.random.default_rng(sample)
    # SAM 3 lays its mask of boxes along the wrong axis, and so runs on one image only.
    batch = 1 if isinstance(model, keras_hub.models.SAM3PromptableConceptBackbone) else 2 + sample

    def array(tensor):
        name, dtype = tensor._keras_history[0].name, tensor.dtype
        is_image = len(tensor.shape) == 4 and "mask" not in name
        length = (11, 7)[sample] + (3 if name.startswith("decoder") else 0)
        length = 9 if isinstance(model, keras_hub.models.SigLIPBackbone) else length
        sizes = iter([(32, 64), (96, 32)][sample] if is_image else [length] * 5)
        if name == "encoder_input_values" or (name, tensor.shape[-1]) == ("encoder_features", 5):
            sizes = iter([length * (4 if tensor.shape[-1] == 5 else 200)])
        if name == "latents":
            sizes = iter([4, 4])
        if name == "num_steps":
            return np.full(batch, 2 + sample, dtype)
        shape = [batch, *(next(sizes) if size is None else size for size in tensor.shape[1:])]
        if name.endswith(("padding_mask", "attention_mask")):
            mask = np.ones(shape, dtype)
            mask[1:2, ..., -3:] = mask[2:] = 0
            return mask
        if name == "masks":
            shape[1:4] = sample, 16, 16
        if name == "boxes" and shape[-1] == 5:
            return np.tile(np.array([0, 0.5, 0.5, 0.3, 0.2], dtype), (*shape[:-1], 1))
        if dtype.startswith("float") and "token" not in name and name != "labels":
            return rng.normal(0, 1.5, shape).astype(dtype)
        return rng.integers(0, VOCABULARY if "token" in name else 2, shape).astype(dtype)

    return keras.tree.map_structure(array, model.input)


def flat(structure):
    return [np.asarray(keras.ops.convert_to_numpy(each)) for each in keras.tree.flatten(structure)]


def samples_for(model):
    """Two sizes of flat inputs, each with Keras's flat outputs."""
    given = [inputs_for(model, sample) for sample in range(2)]
    return [(flat(inputs), flat(model(inputs, training=False))) for inputs in given]
