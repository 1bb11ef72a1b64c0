from fairseq import options
from fairseq.dataclass import utils
from omegaconf import OmegaConf

from tests.support import quick_hydra


def test_the_tests_shortcut_gives_hydras_own_config(monkeypatch):
    flags = "DATA --task translation --search p-exact --search-p 0.4 --beam 3 --bpe nucleus --scoring sacrebleu"
    args = options.parse_args_and_arch(options.get_generation_parser(), flags.split())
    quick = OmegaConf.to_container(utils.convert_namespace_to_omegaconf(args))
    monkeypatch.setattr(utils, "compose", quick_hydra.hydras_compose)
    assert quick == OmegaConf.to_container(utils.convert_namespace_to_omegaconf(args))
    assert quick["generation"]["search_p"] == 0.4
