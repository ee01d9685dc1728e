import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_arm_goes_around_a_new_wall_and_then_runs_the_skill():
    result = runpy.run_path(str(EXAMPLES / "motion_handover.py"))["main"]()
    assert result == {
        "a straight line would collide": True,
        "collided": False,
        "pressed the button": True,
        "done": True,
    }


def test_the_arm_gives_way_to_a_moving_box_only_if_it_keeps_looking():
    main = runpy.run_path(str(EXAMPLES / "motion_reactive.py"))["main"]
    result = main()
    assert result["steps in collision"] == 0 and result["metres from the target"] < 0.03
    assert main(watching=False)["steps in collision"] > 0
