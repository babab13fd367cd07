"""Score a Spark DataFrame with a saved model, which each worker loads once."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import pygrad as pg


def scored(frame: Any, path: Path, column: str = "features") -> Any:
    """Return the frame with a column "label", predicted from a column of arrays."""
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql.types import LongType

    frame.sparkSession.sparkContext.addFile(str(path))  # which copies it to every machine
    width, name = len(frame.first()[column]), path.name

    def load() -> Any:
        from pyspark import SparkFiles

        pg.set_num_threads(1)  # Spark runs a task on each core
        model = pg.load_model(SparkFiles.get(name))
        return lambda x: model.predict_classes(x)  # Spark wants a column for every parameter

    label = predict_batch_udf(
        load, return_type=LongType(), batch_size=4096, input_tensor_shapes=[[width]]
    )
    return frame.withColumn("label", label(column))


def main(master: str = "local[2]") -> tuple[float, float]:
    """Train on the digits, then print and return the test accuracy in Spark and outside it."""
    from pyspark.sql import SparkSession

    pg.manual_seed(0)
    (x, y), (x_test, y_test) = pg.datasets.load_digits()
    model = pg.Model(pg.nn.Sequential(pg.nn.Normalization(), pg.nn.MLP([64, 64, 10])))
    model.compile("adam", "cross_entropy", ["accuracy"])
    model.fit(x, y, epochs=30, verbose=0)

    with (
        SparkSession.builder.master(master).getOrCreate() as spark,
        tempfile.TemporaryDirectory() as folder,
    ):
        model.save(path := Path(folder, "digits.safetensors"))
        frame = spark.createDataFrame(
            zip(x_test.tolist(), y_test.tolist()), "features array<float>, digit long"
        )
        accuracy = scored(frame, path).where("label = digit").count() / len(y_test)
    direct = model.evaluate(x_test, y_test)["accuracy"]
    print(f"held-out accuracy: {accuracy:.1%} in Spark, and {direct:.1%} outside it")
    return accuracy, direct


if __name__ == "__main__":
    main(*sys.argv[1:])
