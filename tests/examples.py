"""Runs the built examples as a user would: `python3 tests/examples.py target/release/examples`."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

BUILT = Path(sys.argv.pop(1))
ROOT = Path(__file__).parent.parent
IRIS = [line.rsplit(",", 1)[0] for line in (ROOT / "data/iris.csv").read_text().splitlines()]
NILE = (ROOT / "data/nile.csv").read_text().splitlines()


def run(name, *flags, text=None, ranks=None):
    """The JSON that an example prints, with the words of its figure."""
    with tempfile.TemporaryDirectory() as directory:
        if text is not None:
            Path(directory, "table.csv").write_bytes(text.encode())
            flags = (f"{directory}/table.csv", *flags)
        command = [BUILT / name, *flags, "--json", "--out", directory]
        if ranks:
            command = ["mpirun", "--oversubscribe", "-n", str(ranks), *command]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        found = json.loads(done.stdout)
        assert done.returncode == int("message" in found), done
        if "figure" in found:
            found["words"] = [
                word.strip() for word in ElementTree.parse(found["figure"]).getroot().itertext()
            ]
        return found


class Decode(unittest.TestCase):
    TRACK = (ROOT / "data/linear_track.csv").read_text().splitlines()[:400]

    def test_tracking(self):
        found = run("decode", "--track", "--cells", "43")
        self.assertLessEqual(found["median_error"], 37)
        self.assertGreater(found["mean_log_posterior"], -3.76)

    def test_a_file_and_its_refusals(self):
        flags, text = ("--stimulus", "position_px", "--cells", "8"), "\n".join(self.TRACK)
        clean = run("decode", *flags, text=text)
        self.assertLess(abs(clean["mean_top_posterior"] - clean["accuracy"]), 0.1)
        self.assertEqual(run("decode", *flags, text=text.upper())["accuracy"], clean["accuracy"])
        self.assertEqual(run("decode", text=text)["error"], "invalid_parameter")
        for extra in ((), ("--track",)):
            for count in ("-1", "0.5"):
                bad = text.rsplit(",", 1)[0] + "," + count
                found = run("decode", *flags, *extra, text=bad)
                self.assertEqual(found["error"], "outside_support")
                self.assertIn("line 400, column 'n30'", found["message"])

    def test_the_theory(self):
        self.assertLess(max(run("population_code")["residuals"][1:]), 0.01)


class Networks(unittest.TestCase):
    def test_the_default_circuit_is_near_the_optimum(self):
        for task, least in (("colours", 98.5), ("mouse", 99.5), ("pendulum", 100)):
            found = run("neural_filter", "--task", task)
            self.assertGreaterEqual(found["r"], least)
            self.assertEqual(found["improper_beliefs"], 0)
        self.assertLess(found["error"], 1.05 * found["full_kalman_error"])
        for fields in found["gain_fields"].values():
            self.assertEqual(fields["units"], 32)
            self.assertTrue(80 < fields["product_share"] <= 100 and 80 < fields["sum_share"] <= 100)

    def test_a_learned_emission_predicts_as_well_as_the_true_one(self):
        for task in ("colours", "mouse"):
            found = run("neural_filter", "--task", task, "--learn-emission")
            actual = found["log_likelihood"]
            self.assertAlmostEqual(actual, found["true_emission_log_likelihood"], delta=0.02)
            self.assertGreater(actual, found["constant_rate_log_likelihood"] + 0.05)

    def test_the_continuous_filter_recovers_the_exact_filters_gain(self):
        found = run("neural_filter", "--continuous")
        self.assertGreater(min(found["r"], found["likelihood_gain"]), 95)

    def test_only_the_orthogonal_code_learns_the_colours(self):
        self.assertGreater(run("neural_filter", "--circuit", "orthogonal")["r"], 95)
        self.assertLess(run("neural_filter", "--circuit", "naive")["r"], 50)

    def test_the_curve(self):
        errors = run("efmlp")["errors"]
        self.assertLess(max(errors["Adam"], errors["natural gradient"]), 0.15)
        self.assertEqual(run("efmlp", "--mnist", "nowhere")["error"], "bad_file")


class Mixture(unittest.TestCase):
    def assert_iris(self, found):
        self.assertAlmostEqual(found["log_likelihood"], -180.185, delta=0.01)
        self.assertTrue(found["converged"])

    def assert_refused(self, text, kind, *words, flags=()):
        found = run("mixture", *flags, text=text)
        self.assertEqual(found["error"], kind)
        for word in words:
            self.assertIn(word, found["message"])

    def test_shipped_data(self):
        self.assert_iris(run("mixture"))
        found = run("mixture", "--family", "poisson", "--components", "2")
        self.assertAlmostEqual(found["log_likelihood"], -360.369, delta=0.01)

    def test_angles(self):
        flags = ("--family", "von-mises", "--components", "2")
        text = (ROOT / "data/turtles.csv").read_text()
        for found in (run("mixture", *flags), run("mixture", *flags, "--degrees", text=text)):
            self.assertAlmostEqual(found["log_likelihood"], -105.410, delta=0.01)
            means = sorted(part["mean"][0] for part in found["parameters"])
            self.assertEqual([round(mean) for mean in means], [63, 241])
        self.assert_refused(text, "outside_support", "--degrees", flags=flags)

    def test_files_as_people_save_them(self):
        self.assert_iris(run("mixture", text="\ufeff" + "\r\n\r\n".join(IRIS) + "\r\n,,,\r\n"))
        self.assert_iris(run("mixture", text="\n".join(IRIS).replace(",", " , ")))
        self.assert_iris(run("mixture", "--separator", ";", text="\n".join(IRIS).replace(",", ";")))
        tabbed = "\n".join(IRIS).replace(",", "\t")
        self.assert_iris(run("mixture", "--separator", "\\t", text=tabbed))
        self.assert_iris(run("mixture", text=tabbed))
        self.assert_iris(run("mixture", text="\n".join(IRIS).replace(",", ";").replace(".", ",")))
        self.assert_iris(run("mixture", text="\n".join(["Irises", *IRIS])))
        indexed = [",0,1,2,3", *(f"{i},{line}" for i, line in enumerate(IRIS[1:]))]
        self.assert_iris(run("mixture", text="\n".join(indexed)))
        self.assert_iris(run("mixture", "--columns", IRIS[0].upper()))

    def test_refusals_name_the_cause_and_place(self):
        self.assert_refused("\n".join(IRIS), "bad_file", "--separator", flags=("--separator", ";"))
        self.assert_refused("\n".join(IRIS[1:]), "bad_file", "column names")
        self.assert_refused("\n".join(IRIS)[:-5], "bad_file", "line 151", "cut off")
        self.assert_refused("a,b\r\n1,2\r\n\r\n3,inf\r\n", "non_finite_input", "line 4", "'b'")
        self.assert_refused("a,b\n1,2\n3,x\n", "bad_file", "line 3", "'b'")
        counts = ("--family", "poisson")
        self.assert_refused("a\n1\n\n\n-2\n", "outside_support", "line 5", "'a'", flags=counts)
        self.assert_refused("a,b\n1,2\n1,2\n4,2\n", "degenerate_data", "distinct rows")
        self.assert_refused("a\n1\n", "invalid_parameter", "but is 0", flags=("--components", "0"))

    def test_a_constant_column_is_fitted(self):
        text = "\n".join([IRIS[0] + ",constant", *(line + ",2" for line in IRIS[1:])])
        self.assertTrue(run("mixture", text=text)["converged"])

    def test_names_stay_text_in_the_figure(self):
        found = run("mixture", text="\n".join(["<b>,a & b,c,d", *IRIS[1:]]))
        self.assertLessEqual({"<b>", "a & b"}, set(found["words"]))


class Tables(unittest.TestCase):
    SURVEY = (ROOT / "data/survey.csv").read_text().splitlines()
    MIXED = "x,site,n\n1.5,north,0\n2.5,None,3\n4,north,NA\n0,,1\n"

    def test_one_component_has_the_closed_form(self):
        flags = ("--family", "normal,categorical,poisson", "--components", "1")
        found = run("mixture", *flags, text=self.MIXED)
        self.assertEqual(found["parameter_count"], 4)
        estimates = {"mean[x]": 2, "probability[site,None]": 1 / 3, "rate[n]": 4 / 3}
        for name, expected in estimates.items():
            self.assertAlmostEqual(found["parameters"][0][name][0], expected, delta=1e-4)

    def test_codes_leave_no_level_empty(self):
        for name, size in (("mixture", "--components"), ("hmm", "--states")):
            found = run(name, "--family", "categorical", size, "1", text="q\n10\n30\n10\n20\n")
            self.assertEqual(found["parameter_count"], 2)
            self.assertAlmostEqual(found["parameters"][0]["probability[q,10]"][0], 0.5, delta=1e-9)

    def test_heavy_tails_fit_at_least_as_well(self):
        for name, size in (("mixture", "--components"), ("hmm", "--states")):
            for family, limit in (("negative-binomial", "poisson"), ("student-t", "normal")):
                found, nested = (run(name, "--family", x, size, "2") for x in (family, limit))
                self.assertEqual(found["parameter_count"], nested["parameter_count"] + 2)
                self.assertGreater(found["log_likelihood"], nested["log_likelihood"] - 0.01)

    def test_a_saved_model_matches_columns_by_name(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "model.json")
        reordered = "\n".join(",".join(line.split(",")[::-1]) for line in self.SURVEY)
        for name, size in (("hmm", "--states"), ("mixture", "--components")):
            flags = ("--family", "categorical", size, "2", "--save", path)
            saved = run(name, *flags, text="\n".join(self.SURVEY))
            loaded = run(name, "--load", path, text=reordered)
            self.assertAlmostEqual(saved["log_likelihood"], loaded["log_likelihood"], delta=1e-8)
            self.assertEqual(saved["parameter_count"], loaded["parameter_count"])
            unseen = run(name, "--load", path, text="\n".join([*self.SURVEY[:3], "Maybe,,,,,"]))
            self.assertEqual(unseen["error"], "outside_support")
            self.assertIn("line 4, column 'exercise'", unseen["message"])

    def test_errors_report_their_location(self):
        identifiers = "\n".join(["id,q", *(f"p{i},{'ab'[i % 2]}" for i in range(20))])
        for family, text, kind, location in (
            ("normal", self.MIXED, "bad_file", "line 2, column 'site'"),
            ("normal,poisson,poisson", self.MIXED, "bad_file", "line 2, column 'site'"),
            ("poisson,categorical,poisson", self.MIXED, "outside_support", "line 2, column 'x'"),
            ("normal,categorical", self.MIXED, "invalid_parameter", "3 columns"),
            ("cauchy", self.MIXED, "invalid_parameter", "log-normal"),
            ("categorical", identifiers, "degenerate_data", "column 'id'"),
        ):
            found = run("mixture", "--family", family, "--components", "1", text=text)
            self.assertEqual(found["error"], kind)
            self.assertIn(location, found["message"])
        self.assertEqual(run("factor_analysis", text=self.MIXED)["error"], "bad_file")


class Series(unittest.TestCase):
    def test_shipped_data(self):
        for initial, published in (("free", -328.5275), ("stationary", -329.4603)):
            found = run("hmm", "--initial", initial)
            self.assertAlmostEqual(found["log_likelihood"], published, delta=0.01)
        found = run("hmm")
        self.assertEqual((found["states"], len(found["path"])), (3, 107))
        found = run("local_level", "--forecast", "3")
        self.assertAlmostEqual(found["log_likelihood"], -632.5456, delta=0.01)
        for variance, published in zip(found["variances"], [15098.5, 1469.2], strict=True):
            self.assertAlmostEqual(variance / published, 1, delta=1e-3)
        self.assertEqual(len(found["forecast"]), 3)

    def test_pendulum(self):
        found = run("pendulum")
        self.assertAlmostEqual(found["extended_error"] / found["particle_error"], 1, delta=0.03)

    def test_empty_rows_are_missing_steps_only_inside_a_series(self):
        def level(lines, *flags):
            found = run("local_level", *flags, text="\r\n".join(lines))
            return found["log_likelihood"], len(found["level"])

        flows = [line.split(",")[1] for line in NILE]
        whole, gapped = level(flows), level([*flows[:9], "NA", "NA", *flows[9:]])
        self.assertEqual((whole[1], gapped[1]), (100, 102))
        self.assertEqual(level(["", flows[0], "", *flows[1:], "", ""]), whole)
        self.assertEqual(level([*flows[:9], "", '""', *flows[9:]]), gapped)
        self.assertEqual(level([f"{flow}\r" for flow in flows]), whole)
        self.assertEqual(level([*flows, '""', '""', ""])[1], 102)
        self.assertEqual(level([*NILE[:9], "", ",", *NILE[9:]], "--columns", "flow"), whole)
        self.assertEqual(level([*NILE[:9], "1,", "2,", *NILE[9:]], "--columns", "flow"), gapped)
        # The first row of commas is a step only if the years leave one out there.
        for later_rows in (NILE[9:], NILE[10:]):
            text = "\n".join([*NILE[:9], ",", "", *later_rows, ","])
            self.assertEqual(len(run("hmm", "--states", "2", text=text)["path"]), 100)

    def test_sequences_may_be_interleaved(self):
        rows = [f"{'ab'[i >= 50]},{line.split(',')[1]}" for i, line in enumerate(NILE[1:])]
        order = [i // 2 + 50 * (i % 2) for i in range(100)]
        flags = ("--sequence", "river", "--states", "2")
        apart = run("hmm", *flags, text="\n".join(["River,flow", *rows]))
        mixed = run("hmm", *flags, text="\n".join(["River,flow", *(rows[i] for i in order)]))
        self.assertEqual(mixed["log_likelihood"], apart["log_likelihood"])
        self.assertEqual(mixed["path"], [apart["path"][i] for i in order])

    def test_refusals_name_the_cause_and_place(self):
        counts = ("--family", "poisson", "--sequence", "id")
        found = run("hmm", *counts, text="id,n\na,1\nb,-2\na,3\nb,4\n")
        self.assertEqual(found["error"], "outside_support")
        self.assertIn("line 3, column 'n'", found["message"])
        self.assertIn("line 3, column 'id'", run("hmm", *counts, text="id,n\na,1\n,2\n")["message"])
        self.assertIn("--columns", run("local_level", text="\n".join(NILE))["message"])


class Findings(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_ranges(self):
        found = run("mixture", "--components", "1..4")
        self.assertEqual((found["components"], len(found["sizes"])), (2, 4))
        self.assertAlmostEqual(found["bic"], 574.018, delta=1e-3)
        self.assertEqual(run("hmm", "--states", "1..4")["states"], 3)
        self.assertIn(
            "at most 8", run("factor_analysis", "--factors", "8..9")["sizes"][1]["refusal"]
        )
        for size in ("3..1", "1..", "-1", "1..99999999999"):
            self.assertEqual(run("mixture", f"--components={size}")["error"], "invalid_parameter")

    def test_covariance_structures(self):
        # mclust's choice for the irises.
        best = run("mixture", "--covariance", "best", "--components", "1..4")
        self.assertEqual((best["covariance"], best["components"]), ("VEV", 2))
        self.assertAlmostEqual(best["bic"], 561.7285, delta=0.01)
        self.assertEqual((best["parameter_count"], len(best["sizes"])), (26, 56))
        for flags in (["--covariance", "VIV"], ["--covariance", "EEE", "--family", "poisson"]):
            self.assertEqual(run("mixture", *flags)["error"], "invalid_parameter")

    def test_standard_errors(self):
        for error, published in zip(
            run("local_level")["standard_errors"], [3146, 1280], strict=True
        ):
            self.assertAlmostEqual(error / published, 1, delta=0.01)
        errors = {x["name"]: x for x in run("mixture", "--errors")["standard_errors"]}
        weight = errors["component[0].weight"]["standard_error"]
        self.assertAlmostEqual(weight, (2 / 9 / 150) ** 0.5, delta=1e-5)

    def test_a_saved_model_scores_as_it_did(self):
        path = self.directory / "model.json"
        for name, flags in (
            ("factor_analysis", ["--isotropic"]),
            ("hmm", ["--states", "2"]),
            ("mixture", ["--covariance", "diagonal"]),
            ("mixture", ["--covariance", "VEV"]),
            ("mixture", ["--family", "poisson"]),
        ):
            saved, loaded = run(name, *flags, "--save", path), run(name, "--load", path)
            for key in ("log_likelihood", "bic"):
                self.assertAlmostEqual(saved[key], loaded[key], delta=1e-8)
        whole = path.read_text()
        self.assertIn("message", run("mixture", "--save", path, text="a\n1\n1\n"))
        self.assertEqual(path.read_text(), whole)
        self.assertIn("kind", run("hmm", "--load", path)["message"])
        self.assertIn("kind", run("mixture", "--family", "gamma", "--load", path)["message"])
        self.assertIn("columns", run("mixture", "--load", path, text="a,b\n1,2\n")["message"])
        path.write_text(whole[:-20])
        self.assertIn("cut off", run("mixture", "--load", path)["message"])
        self.assertEqual(
            run("mixture", "--save", self.directory / "no/directory")["error"], "bad_file"
        )

    def test_ranks(self):
        one, four = run("cluster", ranks=1), run("cluster", ranks=4)
        for a, b in zip(one["coordinates"], four["coordinates"], strict=True):
            self.assertAlmostEqual(a, b, delta=1e-9)
        files = [self.directory / f"{part}.csv" for part in range(3)]
        for part, file in enumerate(files):
            file.write_text("\n".join([IRIS[0], *IRIS[1 + part :: 3]]))
        found = run("cluster", *files, ranks=4)
        self.assertAlmostEqual(found["log_likelihood"], -180.185, delta=0.01)
        files[2].write_text("\n".join([*IRIS[:9], "1,2,inf,4"]))
        found = run("cluster", *files, ranks=2)
        self.assertEqual(found["error"], "non_finite_input")
        self.assertIn("line 10", found["message"])
        files[2].write_text("\n".join(["a,b,c,d", *IRIS[1:9]]))
        self.assertIn("other columns", run("cluster", *files, ranks=3)["message"])


class Sampled(unittest.TestCase):
    def test_annealing(self):
        found = run("annealing")
        self.assertEqual((found["stuck_energy"], found["energy"]), (-488, -512))
        self.assertGreaterEqual(found["ground_states"], 95)
        self.assertGreater(found["stereogram_accuracy"], 0.95)

    def test_boltzmann_learning(self):
        found = run("boltzmann_learning")
        self.assertAlmostEqual(found["without_hidden"], 0.6931, delta=1e-3)
        self.assertLess(found["with_hidden"], 0.05)
        self.assertGreater(found["supervised"], 0.95)

    def test_rbm(self):
        found = run("rbm", "--method", "rectified")
        self.assertTrue(found["exact"])
        self.assertGreater(found["test_log_likelihood"], -20.1)
        self.assertLess(found["divergence"], 0.3)
        self.assertEqual(run("rbm", "--mnist", str(ROOT / "data"))["error"], "bad_file")

    def test_deep_harmonium(self):
        found = run("deep_harmonium")
        self.assertGreater(found["plain_gibbs"], -19)
        self.assertLess(found["divergence"]["three_stages"], 0.3)

    def test_helmholtz(self):
        found = run("helmholtz")
        self.assertTrue(found["is_exact"])
        self.assertGreater(found["fine_tuned"], found["greedy"])
        self.assertGreater(found["helmholtz"], -19)

    def test_texture(self):
        self.assertLess(run("texture")["mean_distance"], 0.15)
        stripes = "\n".join([",".join(f"x{j}" for j in range(16)), *["0,9," * 7 + "0,9"] * 16])
        found = run("texture", "--levels", "2", "--filters", "3", text=stripes)
        self.assertLess(found["mean_distance"], found["stage_distances"][0] + 0.01)
        self.assertEqual(run("texture", text="a,b\n1,1\n")["error"], "degenerate_data")


class Manifolds(unittest.TestCase):
    KARCHER = ("--task", "karcher", "--group", "site")

    def test_pca_matches_the_eigenvalues(self):
        self.assertAlmostEqual(run("manifolds")["objective"], 4.4411064, delta=1e-6)
        wine = (ROOT / "data/wine.csv").read_text()
        for rank in (1, 2, 5, 10, 13, 14):
            found = run("manifolds", "--rank", str(rank), text=wine)
            self.assertAlmostEqual(found["objective"] / found["exact"], 1, delta=1e-12)

    def test_karcher_mean(self):
        found = run("manifolds", "--task", "karcher")
        self.assertAlmostEqual(found["objective"], 6.9110416, delta=1e-6)
        # The mean of the variances 1 and 16 is their geometric mean.
        found = run("manifolds", *self.KARCHER, text="site,x\nb,-4\na,-1\nb,4\na,1\n")
        self.assertAlmostEqual(found["mean"][0][0], 4, delta=1e-9)
        self.assertEqual(found["groups"], ["site a", "site b"])

    def test_refusals_name_the_cause_and_location(self):
        groups = "site,x,y\na,1,2\na,2,1\na,4,4\nb,1,2\nb,2,4\n"
        for flags, text, kind, location in (
            ((), "x,y\n1,2\n3,NA\n", "non_finite_input", "line 3, column 'y'"),
            (("--rank", "0"), "x,y\n1,2\n3,5\n", "invalid_parameter", "--rank"),
            (("--rank", "3"), "x,y\n1,2\n3,5\n", "invalid_parameter", "--rank"),
            (self.KARCHER, groups, "degenerate_data", "line 5, column 'y'"),
            (self.KARCHER, groups + "b,3,6\n", "degenerate_data", "line 5, column 'y'"),
            (self.KARCHER, groups + "NA,3,6\n", "non_finite_input", "line 7, column 'site'"),
        ):
            found = run("manifolds", *flags, text=text)
            self.assertEqual(found["error"], kind)
            self.assertIn(location, found["message"])


class Variational(unittest.TestCase):
    def test_shipped_data_match_quadrature(self):
        found = run("variational")
        self.assertAlmostEqual(found["elbo"], -393.896, delta=0.005)
        self.assertAlmostEqual(found["means"]["intercept"], 10.186, delta=0.02)
        self.assertAlmostEqual(found["means"]["year"], -0.003702, delta=1e-5)
        self.assertTrue(found["reliable"])

    def test_a_text_input_is_treatment_coded(self):
        rows = [(int(i % 5 < 1 + i % 3), "cab"[i % 3]) for i in range(60)]
        text = "\n".join(["y,site", *(f"{y},{site}" for y, site in rows)])
        coded = "\n".join(["y,b,c", *(f"{y},{s == 'b':d},{s == 'c':d}" for y, s in rows)])
        expected = run("variational", "--response", "y", text=coded)["means"]
        for separator in ",;\t":
            found = run("variational", "--response", "y", text=text.replace(",", separator))
            self.assertEqual(list(found["means"]), ["intercept", "site[b]", "site[c]"])
            self.assertEqual(found["means"]["site[b]"], expected["b"])
            self.assertEqual(found["means"]["site[c]"], expected["c"])

    def test_refusals_name_the_cause_and_location(self):
        for flags, text, kind, location in (
            ((), "y,x\n1,2\n2,3\n", "outside_support", "line 3, column 'y'"),
            (("--family", "poisson"), "y,x\n1,2\n-1,3\n", "outside_support", "line 3, column 'y'"),
            ((), "y,x\n1,2\n0,\n", "non_finite_input", "line 3, column 'x'"),
            ((), "y,x\n1,a\n0,NA\n", "non_finite_input", "line 3, column 'x'"),
            ((), "y,x\n1,a\n0,\n", "non_finite_input", "line 3, column 'x'"),
            ((), "y,x\n1,2\n0,3x\n", "bad_file", "line 3, column 'x'"),
            ((), "y;x\n1;2,5\n0;3x\n", "bad_file", "line 3, column 'x'"),
            (("--prior-sd", "0"), "y,x\n1,2\n0,3\n", "invalid_parameter", "--prior-sd"),
        ):
            found = run("variational", "--response", "y", *flags, text=text)
            self.assertEqual(found["error"], kind)
            self.assertIn(location, found["message"])


class Regression(unittest.TestCase):
    VOTERS = (ROOT / "data/anes96.csv").read_text()
    RATES = (ROOT / "data/taylor_rule.csv").read_text()

    def test_shipped_data_match_r_and_statsmodels(self):
        found = run("regression", "--family", "gamma", "--inputs", "log_income")
        self.assertAlmostEqual(found["log_likelihood"], -1356.02722, 4)
        self.assertAlmostEqual(found["coefficients"]["log_income"], 0.862889, 5)
        self.assertGreater(found["standard_errors"]["log_income"], 0)
        found = run("regression", "--family", "student-t")
        self.assertAlmostEqual(found["log_likelihood"], -1404.33145, 3)

    def test_text_is_a_response_or_an_input(self):
        found = run(
            "regression", "--response", "party", "--family", "categorical", text=self.VOTERS
        )
        self.assertAlmostEqual(found["log_likelihood"], -1470.14274, 4)
        flags = ("--response", "income", "--inputs", "party", "--components", "2")
        found = run("regression", *flags, "--weight-inputs", "age", text=self.VOTERS)
        self.assertEqual(found["parameter_count"], 18)

    def test_inputs_of_other_models(self):
        flags = ("--columns", "rate", "--inputs", "previous_rate,output_gap,inflation")
        found = run("hmm", *flags, "--shared-variance", "--initial", "stationary", text=self.RATES)
        self.assertAlmostEqual(found["log_likelihood"], -180.80562, 3)
        flags = ("--columns", "rate", "--states", "2", "--transition-inputs", "inflation")
        self.assertEqual(run("hmm", *flags, text=self.RATES)["parameter_count"], 8)
        self.assertEqual(run("hmm", *flags, "--lags", "2", text=self.RATES)["parameter_count"], 12)
        found = run("mixture", "--weight-inputs", "inflation", "--components", "2", text=self.RATES)
        self.assertEqual(found["parameter_count"], 20)

    def test_a_saved_model_scores_as_it_did(self):
        with tempfile.TemporaryDirectory() as directory:
            flags = ("--family", "gamma", "--components", "2")
            saved = run("regression", *flags, "--save", f"{directory}/model.json")
            loaded = run("regression", *flags, "--load", f"{directory}/model.json")
        self.assertAlmostEqual(saved["log_likelihood"], loaded["log_likelihood"], 8)

    def test_refusals_name_the_cause_and_location(self):
        flags = ("--response", "y", "--family", "binomial", "--trials", "n")
        for text, kind, words in (
            ("y,n,x\n1,2,0\n3,2,1\n0,2,2", "outside_support", "line 3, column 'y'"),
            ("y,n,x\n1,2,0\n1,2,1\n0,2,NA", "non_finite_input", "line 4, column 'x'"),
        ):
            found = run("regression", *flags, text=text)
            self.assertEqual(found["error"], kind)
            self.assertIn(words, found["message"])


class Forecasts(unittest.TestCase):
    QUAKES = (ROOT / "data/earthquakes.csv").read_text().splitlines()

    def test_structural_and_arima_forms_of_the_nile_agree(self):
        flags, text = ("--columns", NILE[0].split(",")[1]), "\n".join(NILE)
        expected = run("local_level")["log_likelihood"]
        for model in (("--trend", "level"), ("--arima", "0,1,1")):
            found = run("forecast", *flags, *model, text=text)
            self.assertAlmostEqual(found["log_likelihood"], expected, 4)
        self.assertEqual(len(run("forecast", "--forecast", "24")["forecast"]), 24)

    def test_last_rows_give_future_inputs(self):
        rows = [f"{row.split(',')[1]},{'ab'[t % 2]},1" for t, row in enumerate(self.QUAKES[1:])]
        flags = (
            "--inputs",
            "kind",
            "--exposure",
            "years",
            "--family",
            "poisson",
            "--forecast",
            "2",
        )
        found = run("forecast", *flags, text="\n".join(["y,kind,years", *rows, ",a,1", ",a,10"]))
        first, second = (step["mean"] for step in found["forecast"])
        self.assertAlmostEqual(second / first, 10, delta=0.2)
        self.assertIn("kind[b]", found["coefficients"])

    def test_errors_name_their_cause(self):
        text = "\n".join(["y", *map(str, (3, 1, 4, 1, 5, 9, 2, 6.5))])
        for flags, kind, words in (
            (("--period", "12"), "degenerate_data", "period of 12"),
            (("--arima", "5,1,3"), "degenerate_data", "cannot identify"),
            (("--arima", "1,1"), "invalid_parameter", "3 whole numbers"),
            (("--family", "poisson"), "outside_support", "line 9"),
        ):
            found = run("forecast", *flags, text=text)
            self.assertEqual(found["error"], kind)
            self.assertIn(words, found["message"])

    def test_poisson_system_predicts_better_than_a_gaussian_one(self):
        for flags in ((), ("--size", "2", "--states", "2")):
            found = run("latent_dynamics", *flags)
            self.assertGreater(found["bits_per_spike"], found["gaussian_bits_per_spike"])

    def test_multistate(self):
        self.assertLess(run("multistate")["log_likelihood"], 0)
        flags = ("--sequence", "id", "--time", "t", "--state", "s", "--transitions", "1-2")
        found = run("multistate", *flags, text="id,t,s\n1,0,1\n1,1,2\n1,2,1")
        self.assertEqual(found["error"], "impossible_observation")
        self.assertIn("line 4", found["message"])


class Control(unittest.TestCase):
    def test_the_swing_up(self):
        found = run("control", "--trials", "4")
        self.assertEqual(found["successes"], 4)
        self.assertIn("upright", found["words"])
        self.assertEqual(run("control", "--trials", "1", "--torque", "0")["successes"], 0)
        self.assertEqual(run("control", "--torque", "-1")["error"], "invalid_parameter")


class LatentCodes(unittest.TestCase):
    def test_the_track(self):
        self.assertGreater(run("decode", "--latent", "line", "--track")["explained_variance"], 0.4)

    def test_a_file_with_no_stimulus(self):
        text = "\n".join(Decode.TRACK)
        found = run("decode", "--latent", "torus", text=text)
        self.assertEqual([len(axis) for axis in found["latents"]], [399, 399])
        found = run("decode", "--latent", "circle", text=text.rsplit(",", 1)[0] + ",-1")
        self.assertEqual(found["error"], "outside_support")
        self.assertIn("line 400, column 'n30'", found["message"])


class Others(unittest.TestCase):
    def test_every_example_is_run_and_shown(self):
        tests, gallery = Path(__file__).read_text(), (ROOT / "docs/gallery.md").read_text()
        for name in {path.stem for path in (ROOT / "examples").iterdir()} - {"common"}:
            self.assertIn(f'run("{name}"', tests)
            self.assertIn(f"`{name}`", gallery)

    def test_charts(self):
        found = run("charts")
        self.assertAlmostEqual(found["by_duality"], found["exact"], delta=1e-12)

    def test_custom_family(self):
        means = [part["mean"] for part in run("custom_family")["parameters"]]
        self.assertEqual([round(mean / 4) for mean in means], [2, 11])

    def test_factor_analysis(self):
        self.assertAlmostEqual(run("factor_analysis")["log_likelihood"], -3477.043, delta=0.01)
        # The statistic is that of R's `factanal`.
        found = run("factor_analysis", "--factors", "3", "--rotation", "oblimin")
        self.assertAlmostEqual(found["chi_squared"], 158.5485, delta=0.01)
        self.assertGreater(abs(found["factor_correlations"][0][1]), 0.01)

    def test_an_empty_cell_is_missing(self):
        for gap in ("", "NA"):
            text = f"a,b\n1,2\n3,{gap}\n"
            found = run("mixture", "--components", "1", "--family", "poisson", text=text)
            self.assertAlmostEqual(found["parameters"][0]["rate"][1], 2, delta=1e-4)

    def test_hierarchical_mixture(self):
        scores = run("hierarchical_mixture")["held_out"]
        self.assertGreater(scores["hierarchical"], scores["two_stage"])

    def test_multisensory(self):
        last = run("multisensory")["beliefs"][-1]
        self.assertAlmostEqual(last["mean"], (1.10 + 1.84 - 1.25) / 4, delta=1e-12)

    def test_natural_gradient(self):
        found = run("natural_gradient")
        for descent in ("natural_parameters", "mean_parameters", "natural_gradient"):
            self.assertAlmostEqual(found[descent]["mean"], 2, delta=1e-3)
            self.assertAlmostEqual(found[descent]["variance"], 3, delta=1e-3)


if __name__ == "__main__":
    unittest.main()
