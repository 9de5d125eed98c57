from support import ROOT, run_python


def test_the_dqn_example_learns_cartpole_and_resumes_exactly():
    resumed, score = run_python(ROOT / "examples" / "dqn_cartpole.py").splitlines()[-2:]
    assert resumed == "same weights: True"
    assert float(score.split()[-1]) > 100
