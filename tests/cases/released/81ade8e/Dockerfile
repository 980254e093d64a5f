# Written by pip-gpu for H100 (9.0), driver 580, CUDA 13.0 (linux-x86_64, Python 3.11, glibc 2.28).
# Minimum driver: 580
# To regenerate:
#   pip-gpu dockerfile 'cupy<14' torch --gpu h100 --driver 580 --platform linux-x86_64 --python-version 3.11 --glibc 2.28 --torch-index none -o Dockerfile

FROM python:3.11-slim-bookworm

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
LABEL pip-gpu.min-driver="580"

# --build-arg PIP_INDEX_URL=... uses a mirror.
ARG PIP_INDEX_URL

RUN mkdir -p /opt/pip-gpu \
 && printf '%s\n' \
      'nvidia-cublas==13.0.1 --hash=sha256:069d83c7e60d55d0d19a1617299e39dac689667783a270f5e563746f6ae14a3d' \
      'nvidia-cuda-nvrtc==13.0.1 --hash=sha256:18af72b4955f6ce0721ec2140711036bcc45c5ae428b3b0851dc99c9e2a97a51' \
      'nvidia-cuda-runtime==13.0.1 --hash=sha256:ae24f5b51c26e86b6ed655d4a4f4102f80671e0b209094cc002f7c0c3ca77f1d' \
      'nvidia-cufft==13.0.1 --hash=sha256:d82d81342afe64eb7bc710c31d08a76a8f6aafffd3bdce18963c0ef85f0fec4c' \
      'nvidia-curand==13.0.1 --hash=sha256:0a42c5053e2b5a20a11dcd9bb7a277795686f4dcfea15c23cc26c997eeb141f3' \
      'nvidia-cusolver==13.0.1 --hash=sha256:e627c517c7073c589fcbc93a1e4d8d9f842babd74174364acf2985752015840d' \
      'nvidia-cusparse==13.0.1 --hash=sha256:8d8c372d4102cf55a5c717c4e5f71d3cd9c9c4c1989fa12fde206d693a70b94e' \
      > /opt/pip-gpu/libraries.txt \
 && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-deps --require-hashes -r /opt/pip-gpu/libraries.txt

RUN mkdir -p /opt/pip-gpu \
 && printf '%s\n' \
      'cupy-cuda13x==13.6.0 --hash=sha256:c0275c351e08b42046138c75aa61865a27f72cf21ba1194cbd6d99bb3a4fda51' \
      'torch===2.14.1 --hash=sha256:b2c9e4c9a18d81823e0a03fc1b42b21c1198d187695c1b05a629aaf29932d044' \
      > /opt/pip-gpu/frameworks.txt \
 && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-deps --require-hashes -r /opt/pip-gpu/frameworks.txt

RUN mkdir -p /opt/pip-gpu \
 && printf '%s\n' \
      'numpy==2.1.0 --hash=sha256:9547a1d61cc48aaf3befb93a15f759254e0a20776e10119a0fc610c447437e07' \
      > /opt/pip-gpu/packages.txt \
 && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-deps --require-hashes -r /opt/pip-gpu/packages.txt

# pip-gpu's cupy-loader, which this release cannot run without: a wheel of one small module.
RUN printf '%s' \
      UEsDBBQAAAAAAAAAIQBjFwqdRAsAAEQLAAAXAAAAX3BpcF9ncHVfY3VweV9sb2FkZXIucHkiIiJMZXRzIEN1UHkgMTMgYW5kIG9sZGVyIHVz \
      ZSB0aGUgQ1VEQSBsaWJyYXJpZXMgZnJvbSBOVklESUEncyB3aGVlbHMuIEluc3RhbGxlZCBieSBwaXAtZ3B1LgoKVGhvc2UgcmVsZWFzZXMg \
      YXNrIHRoZSBzeXN0ZW0gbG9hZGVyIGZvciBsaWJyYXJpZXMgYnkgbmFtZSwgYW5kIGl0IGRvZXMgbm90IGxvb2sgaW4gc2l0ZS1wYWNrYWdl \
      cy4gSXQgZG9lcyBhY2NlcHQgYQpsaWJyYXJ5IG9mIHRoYXQgbmFtZSB0aGF0IGlzIGxvYWRlZCBhbHJlYWR5LiBTbywgd2hlbiBgY3VweWAg \
      aXMgZmlyc3QgaW1wb3J0ZWQgYW5kIG5vdCBiZWZvcmUsIHRoaXMgbG9hZHMgdGhlbS4KIiIiCgppbXBvcnQgb3MKaW1wb3J0IHN5cwoKIyBF \
      YWNoIGNvbWVzIGFmdGVyIHRob3NlIHRoYXQgaXQgZGVwZW5kcyBvbi4KX0xJQlJBUklFUyA9ICJjdWRhcnQgbnZydGMtYnVpbHRpbnMgbnZy \
      dGMgbnZKaXRMaW5rIGN1Ymxhc0x0IGN1YmxhcyBjdXNwYXJzZSBjdXNvbHZlciBjdWZmdCBjdXJhbmQgbnZUb29sc0V4dCIKX0NVREFfMTFf \
      QU5EXzEyID0gImN1ZGFfcnVudGltZSBjdWRhX252cnRjIG52aml0bGluayBjdWJsYXMgY3VzcGFyc2UgY3Vzb2x2ZXIgY3VmZnQgY3VyYW5k \
      IG52dHgiCgoKZGVmIF93aGVlbF9yb290cygpIC0+ICJsaXN0W3N0cl0iOgogICAgIiIiVGhlIGZvbGRlcnMgb2YgdGhlIGxpYnJhcnkgd2hl \
      ZWxzIGZvciB0aGUgaW5zdGFsbGVkIEN1UHkncyBDVURBIG1ham9yLCB0aGUgcnVudGltZSdzIGZpcnN0LiIiIgogICAgaW1wb3J0IGdsb2IK \
      CiAgICBzaXRlcyA9IFtnbG9iLmVzY2FwZShlbnRyeSkgZm9yIGVudHJ5IGluIHN5cy5wYXRoIGlmIGVudHJ5XQogICAgYnVpbGRzID0gW3Bh \
      dGggZm9yIHNpdGUgaW4gc2l0ZXMgZm9yIHBhdGggaW4gZ2xvYi5nbG9iKG9zLnBhdGguam9pbihzaXRlLCAiY3VweV9jdWRhMSouZGlzdC1p \
      bmZvIikpXQogICAgaWYgbm90IGJ1aWxkczoKICAgICAgICByZXR1cm4gW10KICAgIG1ham9yID0gaW50KG9zLnBhdGguYmFzZW5hbWUoYnVp \
      bGRzWzBdKVtsZW4oImN1cHlfY3VkYSIpIDpdWzoyXSkKICAgIG5hbWVzID0gWyJjdSVkIiAlIG1ham9yXSBpZiBtYWpvciA+PSAxMyBlbHNl \
      IF9DVURBXzExX0FORF8xMi5zcGxpdCgpCiAgICByZXR1cm4gW3BhdGggZm9yIG5hbWUgaW4gbmFtZXMgZm9yIHNpdGUgaW4gc2l0ZXMgZm9y \
      IHBhdGggaW4gZ2xvYi5nbG9iKG9zLnBhdGguam9pbihzaXRlLCAibnZpZGlhIiwgbmFtZSkpXQoKCmRlZiBfbG9hZF9saWJyYXJpZXMocm9v \
      dHM6ICJsaXN0W3N0cl0iKSAtPiBOb25lOgogICAgaW1wb3J0IGN0eXBlcwogICAgaW1wb3J0IGdsb2IKCiAgICBwYXR0ZXJuID0gb3MucGF0 \
      aC5qb2luKCJiaW4iLCAiKioiLCAiJXMqNjRfKi5kbGwiKSBpZiBvcy5uYW1lID09ICJudCIgZWxzZSBvcy5wYXRoLmpvaW4oImxpYiIsICJs \
      aWIlcy5zby4qIikKICAgIGZvciBsaWJyYXJ5IGluIF9MSUJSQVJJRVMuc3BsaXQoKToKICAgICAgICBmb3Igcm9vdCBpbiByb290czoKICAg \
      ICAgICAgICAgZm9yIHBhdGggaW4gc29ydGVkKGdsb2IuZ2xvYihvcy5wYXRoLmpvaW4oZ2xvYi5lc2NhcGUocm9vdCksIHBhdHRlcm4gJSBs \
      aWJyYXJ5KSwgcmVjdXJzaXZlPVRydWUpKToKICAgICAgICAgICAgICAgIHRyeToKICAgICAgICAgICAgICAgICAgICBpZiAiLmFsdC4iIG5v \
      dCBpbiBvcy5wYXRoLmJhc2VuYW1lKHBhdGgpOgogICAgICAgICAgICAgICAgICAgICAgICBjdHlwZXMuQ0RMTChwYXRoKQogICAgICAgICAg \
      ICAgICAgZXhjZXB0IE9TRXJyb3I6CiAgICAgICAgICAgICAgICAgICAgcGFzcyAgIyBDdVB5IG5hbWVzIHRoZSBsaWJyYXJ5IGlmIGl0IHR1 \
      cm5zIG91dCB0byBuZWVkIGl0CgoKY2xhc3MgX0ZpbmRlcjoKICAgICIiIkZpbmRzIG5vdGhpbmcuIEl0IGlzIGFza2VkIGFib3V0IGV2ZXJ5 \
      IGltcG9ydCwgYW5kIHNvIGxlYXJucyB3aGVuIEN1UHkncyBiZWdpbnMuIiIiCgogICAgZGVmIF9faW5pdF9fKHNlbGYpIC0+IE5vbmU6CiAg \
      ICAgICAgc2VsZi5fcm9vdHMgPSBOb25lICAjIHR5cGU6IGxpc3Rbc3RyXSB8IE5vbmUKCiAgICBkZWYgZmluZF9zcGVjKHNlbGYsIG5hbWU6 \
      IHN0ciwgcGF0aDogb2JqZWN0ID0gTm9uZSwgdGFyZ2V0OiBvYmplY3QgPSBOb25lKSAtPiBOb25lOgogICAgICAgIGlmIG5hbWUgPT0gImN1 \
      cHkiIGFuZCBzZWxmLl9yb290cyBpcyBOb25lOgogICAgICAgICAgICBzZWxmLl9yb290cyA9IF93aGVlbF9yb290cygpCiAgICAgICAgICAg \
      IF9sb2FkX2xpYnJhcmllcyhzZWxmLl9yb290cykKICAgICAgICBlbGlmIG5hbWUgPT0gImN1cHkuX3ZlcnNpb24iIGFuZCBzZWxmLl9yb290 \
      czoKICAgICAgICAgICAgIyBCZWZvcmUgMTMuMywgQ3VQeSBsb29rcyBmb3IgdGhlIHJ1bnRpbWUncyBoZWFkZXJzIG9ubHkgdW5kZXIgYSB0 \
      b29sa2l0J3Mgcm9vdC4KICAgICAgICAgICAgZW52aXJvbm1lbnQgPSBzeXMubW9kdWxlcy5nZXQoImN1cHkuX2Vudmlyb25tZW50IikKICAg \
      ICAgICAgICAgaWYgZW52aXJvbm1lbnQgYW5kIGhhc2F0dHIoZW52aXJvbm1lbnQsICJfY3VkYV9wYXRoIik6CiAgICAgICAgICAgICAgICBy \
      b290ID0gZW52aXJvbm1lbnQuZ2V0X2N1ZGFfcGF0aCgpCiAgICAgICAgICAgICAgICBpZiBub3Qgcm9vdCBvciBub3Qgb3MucGF0aC5leGlz \
      dHMob3MucGF0aC5qb2luKHJvb3QsICJpbmNsdWRlIiwgInZlY3Rvcl90eXBlcy5oIikpOgogICAgICAgICAgICAgICAgICAgIHZhcnMoZW52 \
      aXJvbm1lbnQpWyJfY3VkYV9wYXRoIl0gPSBzZWxmLl9yb290c1swXQoKCmRlZiBhY3RpdmF0ZSgpIC0+IE5vbmU6CiAgICBpZiBub3QgYW55 \
      KGlzaW5zdGFuY2UoZmluZGVyLCBfRmluZGVyKSBmb3IgZmluZGVyIGluIHN5cy5tZXRhX3BhdGgpOgogICAgICAgIHN5cy5tZXRhX3BhdGgu \
      aW5zZXJ0KDAsIF9GaW5kZXIoKSkKUEsDBBQAAAAAAAAAIQDslVlxPQAAAD0AAAAYAAAAX3BpcF9ncHVfY3VweV9sb2FkZXIucHRoaW1wb3J0 \
      IF9waXBfZ3B1X2N1cHlfbG9hZGVyOyBfcGlwX2dwdV9jdXB5X2xvYWRlci5hY3RpdmF0ZSgpClBLAwQUAAAAAAAAACEAC9m2cTsAAAA7AAAA \
      KAAAAHBpcF9ncHVfY3VweV9sb2FkZXItMS5kaXN0LWluZm8vTUVUQURBVEFNZXRhZGF0YS1WZXJzaW9uOiAyLjEKTmFtZTogcGlwLWdwdS1j \
      dXB5LWxvYWRlcgpWZXJzaW9uOiAxClBLAwQUAAAAAAAAACEASt3A/k0AAABNAAAAJQAAAHBpcF9ncHVfY3VweV9sb2FkZXItMS5kaXN0LWlu \
      Zm8vV0hFRUxXaGVlbC1WZXJzaW9uOiAxLjAKUm9vdC1Jcy1QdXJlbGliOiB0cnVlClRhZzogcHkyLW5vbmUtYW55ClRhZzogcHkzLW5vbmUt \
      YW55ClBLAwQUAAAAAAAAACEA++fgMYMBAACDAQAAJgAAAHBpcF9ncHVfY3VweV9sb2FkZXItMS5kaXN0LWluZm8vUkVDT1JEX3BpcF9ncHVf \
      Y3VweV9sb2FkZXIucHksc2hhMjU2PXZhQlVhR1d0bWdqQk9yS3ptUkxYcUl3QU01X3BjR01mRk1HbFMtTWtFMTAsMjg4NApfcGlwX2dwdV9j \
      dXB5X2xvYWRlci5wdGgsc2hhMjU2PXI1Q253Rm0tVk51eTg2RmdGTE5SVnNXUmoyV1hWUng5bjZpMDRNWE1wVnMsNjEKcGlwX2dwdV9jdXB5 \
      X2xvYWRlci0xLmRpc3QtaW5mby9NRVRBREFUQSxzaGEyNTY9ZG1md3VrbUp5cnJ5Y3BNQlEtaTVEaDlkTEZBNVhXZmI1U29yTW5KTkdCbyw1 \
      OQpwaXBfZ3B1X2N1cHlfbG9hZGVyLTEuZGlzdC1pbmZvL1dIRUVMLHNoYTI1Nj1rQXdWdGdhUEZDdUpZaTh1Y3BGYnBCeTdfemQ2WW81OXBM \
      b1NTX1gyUXdzLDc3CnBpcF9ncHVfY3VweV9sb2FkZXItMS5kaXN0LWluZm8vUkVDT1JELCwKUEsBAhQDFAAAAAAAAAAhAGMXCp1ECwAARAsA \
      ABcAAAAAAAAAAAAAAKSBAAAAAF9waXBfZ3B1X2N1cHlfbG9hZGVyLnB5UEsBAhQDFAAAAAAAAAAhAOyVWXE9AAAAPQAAABgAAAAAAAAAAAAA \
      AKSBeQsAAF9waXBfZ3B1X2N1cHlfbG9hZGVyLnB0aFBLAQIUAxQAAAAAAAAAIQAL2bZxOwAAADsAAAAoAAAAAAAAAAAAAACkgewLAABwaXBf \
      Z3B1X2N1cHlfbG9hZGVyLTEuZGlzdC1pbmZvL01FVEFEQVRBUEsBAhQDFAAAAAAAAAAhAErdwP5NAAAATQAAACUAAAAAAAAAAAAAAKSBbQwA \
      AHBpcF9ncHVfY3VweV9sb2FkZXItMS5kaXN0LWluZm8vV0hFRUxQSwECFAMUAAAAAAAAACEA++fgMYMBAACDAQAAJgAAAAAAAAAAAAAApIH9 \
      DAAAcGlwX2dwdV9jdXB5X2xvYWRlci0xLmRpc3QtaW5mby9SRUNPUkRQSwUGAAAAAAUABQCIAQAAxA4AAAAA \
      > /opt/pip-gpu/pip_gpu_cupy_loader-1-py2.py3-none-any.whl.txt \
 && base64 -d /opt/pip-gpu/pip_gpu_cupy_loader-1-py2.py3-none-any.whl.txt > /opt/pip-gpu/pip_gpu_cupy_loader-1-py2.py3-none-any.whl \
 && rm /opt/pip-gpu/pip_gpu_cupy_loader-1-py2.py3-none-any.whl.txt \
 && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-index /opt/pip-gpu/pip_gpu_cupy_loader-1-py2.py3-none-any.whl

# pip-gpu's smoke test, as a zip of Python files. The build runs the part that needs no GPU. For the rest:
#   docker run --rm --gpus all IMAGE python3 /opt/pip-gpu/smoke-test.pyz
RUN mkdir -p /opt/pip-gpu \
 && printf '%s' \
      UEsDBBQAAAAIAAAAIQCqi/S4LgMAAGcGAAALAAAAX19tYWluX18ucHl9VG1rGzkQ/r6/YtAR0MJaxN9KqQupk+sVwl1pLh+ONGyU1ayt8660 \
      SFq76a/vSKu1nRZqzCKNHs3L84yGMfbvFsH3docQ0AcPkv4wOLtxsgfbQtiidmAPpoLWOpAGdC83hN7KAFtCGwuDHhabYRTwtFgYG5dP4Ebj \
      4RBBBlFFmEHBGCsK3Q/WBWjCy4B+3v3vrZnX9mgddpsx6G7e+pfjScB+aHWHRdE62+cKZs9b69HUzRabna/AjqGxPYUqCoUtNHY0oaYcPS/f \
      FkC/PyCm8hZ4CYv3oE1I1oSDVc5TNDUd8DIdBfcy3Uy4UckTbH19e8tZp5+jWXgrlmy6g98aHAL8c3fjnHWn6w7D6AxcFucb0G3yK5rxk9GB \
      X5ZA3GfLNe51gx8xrGOGPAd+fnHY8pR0WQJ2HqcKxF52I+bae6nN76u2TqGjcqIeorNSec6zCmKDoVYySM4S3awCluAigllK8ZmxUihsrELO \
      xtAu3rByqv8gTfCRdnLO5jZh1BaBYkdlhXSbPfWXSrbk+IE1hHlM91Wq2tPtTvvAnTQb5OdaRs7yrT0aZR17hBXFMnuttGQTJcsy4U7JJOvD \
      FOLVwZxIjnsSLKbqA8Vx4uB0oDrpCTlqvvQURi+fO4SPn+8F3AUZO3UblTCBqCdmDzps4UnZZkcbeiOwiDzQm+u6J/HV5GY564XlJIsXSIU4 \
      EmUcSAPk6/vrq3p9tf7rpr7+dHf14fZmxZYkyfr+839H+5fV/E5Ev1NxzbMcrSSjIjb/lMTAZCL9/EgVRUEyk2nv2eOp/IiaOImwWRUyPiyW \
      Z7CUtEEKoHQTeHJXTe5X6Vvlu6u/I4yoz07fUfcnUaZ9BfSYQ37LqxmzgsvyVaiYFR9ks6PRVIGRPX2tiUJWUJfHGRBT/q4H/mpCcErgBJm2 \
      5etKUgMnlamhyHHUFy4Ug4sjF22OlxpnpiUVQjPvZ1+5hyjk3EMXizceLuI/fagTyDfPOZEOQYaRdKjgpyJTVsfkH5hCarSOPZblL0GPkucF \
      UfaL//RipnN2PpHi7JvMJY0SKrauY/y6ThfqOg6WumYTa7E6/EZjaxo3ZfEDUEsDBBQAAAAIAAAAIQAaTjxU5AYAAIAQAAAIAAAAc21va2Uu \
      cHmVV/9v3LYV//3+Co5DMCq9Uxw7KFpvXpG5adc17YKkxVBcBYEnPd2x1pECSdm+Nf7f9x5JSadzsmWGoRPJ942f91Wc87e9dsztzQ0wD867 \
      JZO6ZndW4YqBrHbMeeiYN0yyRrXApGPKs60BJHWG+Z30eFRZ6XbMWHzdSb1lldRsA6xrZQV1zjlfLNS+M9az+NOqzbDxmzN6eDdueLMwvLnD \
      uOktitvI6mbYuJNWK711i8UPv7z5hV2xb2TrkLNhtL5cMPxrrNkzf+iQLilnL/Vhyb5WlV+y7zxY6Y1dstfK4fqnvmthsbj++euX5evv/vb2 \
      5VsSayGvzL7D+4sg03KBN8i+ElVfy/f0sB5/Nq106ec1rWut8dk09G4RV/xxpr0FSy+dtA7e61vrq/hcbXrVeqUdLv+h/Gulb/AtaNBV1Wbi \
      8xfZV+tVebb6Uq6a4umvuXDmfd22GV9ki8WiQrWOvbtRnXh1X0HnldFZxAAd8NMOWLWD6oZ8ow0i3Gu2Awt/Rh+S8+8Ranlw7G53iA5b1NAw \
      uO+g8qIyulYkcMn24JzcQpL8R4IWLpkImDpvM7b6K/vRaAjH6AnSNbJHpgChVA7YS+fA0sEra40Vg+yZ8rJqjQMhK9/Ldok+1x7qJYZki67T \
      FVw9h9XFB80Jj6Y10s+twutdozulhXD3b9/8/CfHdL/fgMX7K78L29e0HaAIN4mhg1TdYRF25gZhlISzXDpprTwke7PlyXakzoKEBG6kzN1O \
      dsCurpLAuF4yPplowfWtxwzDlA3ETzAJR1NxxdkTNhO3nAnLklrCerJ34xILWyXqLN/LezGzcfRbZP7L1YQ/e8qI/Hl+tjwSOZOUfegatWoa \
      Ajwm6HiLzYE92dJFgqagd4gHJ/eYneJpvMyJx5WOXkanf8RhFnxvdbKR8tHs87fh552XHoTr9yLhlPdaNcbuxer5kuF/3EYnkjLBQ0xdnPPB \
      MFzWUJdYE6y0Cpw4NS5YRhVmjSlShLNO+p1DL6yLiW5OgcmDxS/HIurJFgoNfqc06p3SKN2yIn63GLdvwGpoL86XVI7rNhRr9W+MrkSZoxys \
      HPlEJ9JBVd4aVZcdevXF2ZefZwJ9Nx71rdHbFBjHavLvL85fIa5vrKkwhX8wdY86T0UimNmRQemU7DKNSNuTts3BQiPoNJsUark/ukRlAf1W \
      oq8qU0O56SmgxPOz8xcTByKXVDKlB+UTfgnnREG9b7zTt+DjRb7Buv8jKv7XowtFNspxPF6yFrSgtyybKxjdncuuA10HovxWtj2kJGvRBoOu \
      RqIc7jEKnODPOkTzmYO2ebaXneNHQkONMijqMRVmmt3wjPo0reeGjDHXKg3hkTcYCGLDnyHLZZFj7GH7yPIaCFHBe9+svggyIfRypCJAiZPg \
      JA0EH/HTmvaL41xzGJxQC9IbGMMLEjrwYdNlxH7cbbFg+GonBjA20gGhFaizbEi4aoctQZehoTlhbA32NOWov1MuhTZQTAkYOnw8CI+NMW2k \
      mVm+HoFD1dUNdqXBy0aX267HxtLrKvTYWaz9D2K6/DgC5fGt3IcwEzzMYSVnn7FwozV3Pc5hvMjy67+/uv7+3ZT1TUIw6Mpd1yov+Gc8y6gy \
      01ESkCgcygjBLaI9NKklCgTSJxyRKGgoEsim9zj1wKfjOwxT6+mMilkxNN1/YtQQRmGuNE0o+tGTcTSZuu0w2GF1oJKPkyeKFlxttbEYhIFm \
      05rqJjTe3x8mu+aqF/+HWz4eU/Tn7eFR1UhCiTkZ8zjv45wTprJEs05sRXYqLzmHHJW8U8OtwqwrmHJhfPmv8hOPNiSFn4hPziS0uMN21zt+ \
      yTA+cACrKcFr8FK1uDdAkhCgUOH8Yer/YbQMCqnGYAV2x2Pdx1U55OhOdKGLRJSQPdIwzrBz4U4qcjnn+W9GaTF+EuTUIqUvYWArjW4POCtg \
      B8W9UunGiGx9eV5gd09l7hOsbtDQU6PRgvXqxdnZ2WWB+63Z4uaH7EB1qy8C2cNx5sYehleI2c+jv6P29aC6YH+4Gt0zR+A0jNDikTsZWYRo \
      eiSSlA5uwJ6DccPxWy59D+DnWjQID0d9BwXtaFwqC3up9CeXhHHmnlpWClPCjfC7i80Kl5fT/BKm/z0WNbgFnOvmAHySvuEP5ebhc1bQh2Ze \
      4/DnklSss/xXzbNH9E3bux2GxxSSZMrvHFug1uQPtg5VYn15UYTqEj+sPlJDiod5hxgCDck/WGFnShNFdmrKOGqiMY+nzwfqkxgCZUnBVpbB \
      82VJnivLFE6UGLHxuHXsPBQh8+2RJc6oWK5DR3LD2Ik7CscraLtxkKdPyiA/hEnAnOxzggQ7XyudY8bXgnr5fwBQSwMEFAAAAAgAAAAhALHe \
      tOjhAwAAPAgAAA8AAABzbW9rZV9kcml2ZXIucHmNVV1PGzkUfZ9fceUKaaY7tSBBPNBSCRG6VKUVAh62ihByxjeJhWcc2Z5AdrX/fa8/JiS0 \
      DxtFUXx9z/H9OL5mjN0vEaRVa7QgtOnwFATc3P8FT2g71OCX1vSLJTR+s0LH4eucTMrBXCjtaugMPC+R/MjkDcy0aJEzxopCtStjfcYNK+OK \
      Ym5NC641TwjZii8rbHxRfP958xPO4IvQDgs1h7A+LYA+EUNMqlsMoPNuU8NEBdw7uF9aFBIUPFvl0cFYwR9wxCEk9/XuPERntATsYi5zYwEp \
      4c2QuF8KD88Irl8Fbl6EApzBLCTCycEp08GYjwruhV2gp/AfR4cFF1JadO7Rqb8RTo7JVzk10wgcO0/0c6V1yVfCihZ4f3IMpvcV/BNT4hYX \
      wGfjERzYT+PPH3eN5Hlg5afjbNUycUQK2jiqYUpMD2m3WXvBveELbWZC7/iE3+TSmjXv40nB7JXkL3lDSK4Nd3FvVCeHcQ0Drtf8WUnMYDl4 \
      HKdtSp+7dNy4fj10lHad34ZE6Glwegj7edui/1j8W4QS31/dXp5P7qjiVMOikDjP6iuNlWirpIF3QQAkzzI0feq8rYMGHir48Bl+kHBTMXop \
      iCer9WJyfV2ybh2sXGrNgFRlHO9IpXB2BqzzDJDUBkyrWfRyhh+xqohkIZBGUAvnfdd40kAN76n/fUvddTmqvciGoPZjSsUQvncUGalHeG/L \
      cFgNA3FV7hBvQRRswr0eFT4p+iHH5rFZCvu4Kqs9p5hM0/+J/tJaY38Qpkxk9YCcbSzOy8BW7WOtUFSS277zqsUIL9lBuvIoT4H+lhiscCAr \
      BgewU59Ix9dC9wjkQDeo4hIbI7Gs6pxNtS3vWjVYQ4utocuyk5HqfHDfrnsynBznDBvTeXzxhDOy1/haxF2GtVEy1KT+X6YsSNdrTyTlbhzw \
      HrI8q+wXL/vOUWH96AdQWJl5mchyXaOGWNN/7ZRnNRzuWyexDNQo9qYzqT4Ub7wFU5bW7OF38BurWmE3F/7llgSmurdcuWhElln3OAh2h/6i \
      t5YEGKDZe8/peyz3tRFyIrx4e0BqBvHT6PwdjvL7kvv0Frq9BK8tnbEwOtkbImzPtTbUttEvp0cJBYVR+RMqTkz0NLz3WppaTl09qgZjnuJm \
      S7N/7LWg+Jbf4kBir2qjITl8s0CG5WEd7369E0Ky/JJOs9pMvLlKCSXJDNdhN5X0PpZaOT8IK0yv6ZjSiA9dfNEUqI6ubrfAclAszVvm6QnM \
      b/mzNR4hGOgfvaRd384ouDDuioury4tvYQRPS5ZeRQqJrfzLh6ch83vbU1JpWT0U/wFQSwMEFAAAAAgAAAAhALVJICE8BgAAYBEAAA4AAABz \
      bW9rZV90b3JjaC5webVX62/bNhD/7r+CU1GUylQhcdI2y+YBQ9ptRbEs6ONDYRgCLdE2EYnUSMqPFv3fd0dSsvxol66oYdkidQ/e63enKIqs \
      0vkiIcIakquqZlIoaRLCZEGum9sNWSl9J+ScKOloLJdGaZNGUTQYzLSqiKnUHSeiqpW25M2dqBPC1zXPbfuf5aUyPCGGVXXJB4O/3t++JyPy \
      OysNH4gZwfXVgMDHybObGvUFgb/JTUKeC5T2tnHsg4LPSL7g+V3maajSBdexF/EA+fkVocgzNlYnKGISk8e/Elg5miDaWT5wO/6g1N3jx0kc \
      R3ndRBNYtOsll4XSsPXDiERyKQrBInzsJKVLrg04L82bgiXEO5Y8NEQYwsj17TsybURZRORhoM+ywJFlTnHsfjW3jZZ4VnpAFgfrZVPVm2yq \
      RTHn97b+Rkn+GfOt3lx1tq8hNj5U9DIO3sl5bclLx/dCa6W31JoJw13YaXTTVJAwYK5UlghpLCtLXkRxz8U+F2gwDeOdOWPoOiYnZBinfhUn \
      cAxcB4PB+IIvRX5/a12yjF324N5nDIfMLsDcj5GQlpfRFYnWEHIIHquBHddVbaJP6ZyHLNvmABBhoKMYz/H67+vKhxdiLc2KY04EAq96FnSN \
      wu7Wg94VuJkKKSx1Ag3bGLJawOlXC66hvEzGlkyUbAphiaEom7IAr5QbpAR/D7aSKiYbVmaG84Kexr0HU5bfweEN6pIyheCoVWZn58OuGHv5 \
      F2DBcwbfowVJWwt+L5q0IQrxhcyBIMlsXjcJhg1KaD9abVB2szKUoGcNGlPkcMWW+7DYBYcDmqa0ZMU8YDWWoycIPoIia7MNsxTsauUBP43T \
      QjXef4/D0bqdOGVTAxQVW8OvsLyi8VFk8IJ/GZEz/ngIKYoMZ+lpsi/wiLw46aQ4Q/64fffItOYUYjaDMg8Q6G2Bp9MNeThHyHB6k4AT3uN3 \
      XEtefn39h9B6F4OP9otr0KKAD76GViDp8MmznTp2cabr1CrqmbF+z+PUMrnA8qXr/ro9csVs1XyvIwPoTvdO/fQiIReXcbKzeXGZkPPhoTWs \
      Z0xaVXTaW4MI5vY6U3Ill6psLADzVzege5kjKjbn0IlnorSYGXvxAMMScjbEa8++S/foHL5ekG9UqGavi422Xayf64jegafrbXvYgXCUY1Nw \
      eORPuuut0P5yJlFcAz0ib57f3ERtk8OkR5vGHppnoKkuGXhDSBLEJL7s415rAjgEnqAPWonESgO9jjVONf+nESA7m2tWZJiGwXn3oO2UbDpP \
      g6GzRuYYYlamGPBhQfEMW2K6gTTfxKlpoMCdl1ZMFz1pwdIUGgr4j9INQJtluauRdYq6QZ77j+POE7v4iS75AP31JMjqOeQLoNsH88j5HmaR \
      7fCxF9AwYgA0QqcKwefQEjxS+YwBOFIr2U/8KNSCb6yZk7wU5v+URL83exGDo+OQf3Z0KKrMt81CfbX3qtCpWvNtXfrJmI7H0Azge+YuGBPG \
      Z3ADX3fheghP8Dp31wS2CjzpKMxEpWK2hSeTK31ExWkKNX6a/oQ/zyaHSNb3lKpNiq5xh+3VaBKE72ydpk9aMDnG3vJ4wvhI9FlTCPVNwXcS \
      jsfePToW+ryBcRg2gn++T3sJh0Rdg6Mt8ulFmLbcKeBhvzv6cKpGOwWP+BpgCQrzOiJZNi/VFCa2jCyVKIhdoWKXBicExuKPZD22C81Z8bJY \
      p+sJORmR4c/k06PeaOemR7OR+UIrKT7wHa0PyG9hViBTDjg4NzichgkE/pnFmT1vtObS4ryJb3q4BUcoOOITkHBweqDnrYVAAhnidKyEXTjX \
      +KM873mvNyoS1unZYhgAzoIZZiHKKABQ/zVbvXLn7WO/M3bl4+MUdVTUuxV7Dj6PtuCLCPYFCe6oOEOKkmdoQZYDMvMgL8apP2sbAD0Q7uNE \
      zxKcdmDQwD8ntoGXiacX1DspLZhlWQ3GQVeMt9zBDTtBO1LITkbvZej6zxfXr95g33S01LdZHI19esKdG+WTnTfkMHn2qN1r1pa4/0J5SOyT \
      B+7e6gaI/fKQzA93HZlfHpK5htNR9brJLqnHn2OWHXabz3ECcHWK4H6XzKHJf8l3RLt8P2KQHR+8M2pVb03ZQSFgmgz+BVBLAwQUAAAACAAA \
      ACEAKwVxg5kKAACeHQAADQAAAHNtb2tlX2N1cHkucHmtWX1P48gZ/z+fYurVau3d4CXZXbqlx0oc0Ft0dIuAu+sJRdbEnpA5bI81tiFp1e/e \
      52X8lgCFu0aC2ONnntff8zKO53lH9fl6X9wqm6u0FLHJCp2qRMhK2DoXlc7UWMg8EUrGS3H00/GhSPXcSrsOPc8bjXRWGFuJuFoXqmzu+Avo \
      mgVTjkYLazJRZuZWuefi8lYXY6FWhYqr5juKU1OCyNTIRCURy9KqHItSZkWqRqO//3r+qzgQf5NpqUZ6IfB+fyTgQxJAEZ3fNCIO8/VYHGvk \
      f6ZL+H9VE5Oz0+8vDi9OTy6Bk+/F9TyVpTcWcLVYVHxhwWq+Kk16p6y7LqQtlReMzs8OT7/B7jdqVYHzhHfkiSi6Sc1cplEk7oxORHWvY+Uv \
      wJbqrVgF4t9idV0trZLJabIKVzPx9kBM/yr+82b0y+nV1+jryeHxyQWqhK59pfM4rRMlvovrREaLYrIXLr+M/og4kCbewralTBdTovOjiL6n \
      uOQPyYMAVBtRlEeJWoh7XS1NXUU3Re0bmygLMbPW2IC9/wpdr/aFj+6+Lit4DN6fjcXJKlZFpU0eiJ0v4pvJFdEDYwSAuF8C1hZSA/pMnq7F \
      XMWyLpWolroUGaBO54CH+6UG/MFKbip4BI+lvVEQ0KXENZFYDTESxorKmPRWVwRPlAMQIW2vvUTdgYO8GbJBNQjX7lmuVFJGbq83Y5PwY6UG \
      ZVBT/2HS4AVS7lSeGAvPDiDGMku8B+V4ZDompohljgbPm5yBzHRhEBf/OMq8Zwn3PUgjBFFYGk/oXEBwfA4dOszL7/DhxpPgD6gmXThAPYZO \
      vFTxbcR07ManQUNIgTuiqey606WpN3WxpjVF4BKntHyCmgsABJnQbXoUuUMT6c6qqrbsCBQSRhEYUgJ6o6ixZq7zBGqM7wrhpimwlfQHQ0ab \
      KtNCIeNbeaOw9LQKePg4msMTgEgZUrSAfxl6GF2dV1vahGWR6sr3Qi+43gWPfTkQnyncTi3xp4Omngko7YpFMGfOjKBvcFuzQ76KMpPUqfIb \
      Zd81fBsvYIWO8jtbxc+OKBXfa6rJfAl2jdG42awpCVeQ2t9+vrg6giSHukBIg2pQchPSVSmcAx7I7za70PL8TidaPpVg81qniUiM4qKCNQf7 \
      25tStF3H5dcAgU30PbLdC0IoQz+zTn7Qx2Rb9x5AJCjtneYlREfHWuXVMecLKTJIw330KAZuBwM3mayA2W1JFdCVPK6MzmeGwtKKeR74hwnA \
      nRfAeV3IaikWkFF0AWptNmU/IEPYEUhgyhBpw7ksVS4zRE+1DCh0Hrq70nnZGonPOO7EACTyFBEeHZ+d+SwLkI0inE4MY6Le+xhNJtNoN0zS \
      lFIERKNEqqx5C3lQlcih8oWTSTh1Ac3kbwb8kOkcrGvlxhHmWTDeuO9UDOl/E2xHNV9btfCJY7fVLSL/YJBmxGEsmD68k2mtnB5802ZX6+OX \
      lsutcuMSBuzcStnrCQcAg0zeg7C0o9EArc+sQJOPBFhdgQE54xTCQH1dUt/WViy0LSndBgB8rP54VLAQKwtIPOwpoTMD8ztK1qC3jhGTPloQ \
      bOVpt0o+Bze4ckFjFa15M5e3OIFyaNATPnbQceM/NBFGwK4Bwjf6jWbi11Cg5tD5OA1fJ+Fr6IaQ9gxcT7wWPvMdB1BJHcchMrzeXtzgiBwe \
      ljCWKRstTApfpd9w2IDFRlUlXODci1BpS+wvS2UVm5Aac8tW0EjFIw0UQJZWdjV2E1PzOk9SqhJNyv9mdO43N4m2lP4OMQs4UkD7BO9FsbEK \
      J2k33PJQXaw9eoZTSOAASXZiFRoIcHJpVyJ3Bp7CAFG1aAD/nfAn07GYBlwMrmdNv3gpmGEyvc/BKWmBOrG7IPrxUubQGenYgbMWlxOrUiVx \
      fjXk1BwG9haTzqxQFgX0Kv8FmMeLBvMOC+BkgKuxa6a3lcfjnHOhSsFSmI5lBc0EehR9o9XoagWsrMkzaD3gesQ5RQfIIhcZZB+haRCyHBLF \
      2Oh+qVTq9QbDJkrvDgS7s8c2fA4z/20DZM4EA53B8SIXIAtKU/QFd5vGopYI9B6QeS7c7UHD5dc1a0vhc5eQ460Jwh8iDXXp4ZSRRQo6MAWu \
      69AWXYKFPjMLZs3Uy4dpSFob8XHlxcUcEpDLAh068KDzw/lPcBY2jEA4opdohRTHBiZH62YaSOQ2dV3DeaIJENltjhCHdJt1ilHlwDrS5E3D \
      BHLDn0wwszosxKbOq61e2j7u9c8fVPWtzi7rgk8NhzZelsNmSryCbrNEEhyX+8zhJEt0rm8+KmtDEPHqaBu7U7C1/6wyBaxmcuUTBQWbaSn8 \
      n3aJqjS1jXGQH5zfh6T0ooA9yFiiqubtnHoAugcx+Uit5zDcy7zi8WyyCy7gZvXO1R7kM5htcCZz3U4Wcq6hxOFYO5thpbgGI7v+j8YjPQvo \
      AvsKcHDL/WIsbmDkBLSlsgJVAYqubxTuOM5DOyMWEnVfnF/9k5njzC8hs+eUc7YtqjcqV1bilBwOwg0GIltwJd19oTs6zOL0yO6lw34h3r8X \
      4AqY+4iS7lwJwIWWq6FZnJw/GDx4PVR5bBIovXW12PkMNQSV5EfolDZ07zB0yPfgdRlx+/G9MvM2gu5h7tcV9jckdrHDT3dVWHNjZQbZrP+l \
      +pmDL3OiYjCIIkn0SD4dWQXhOGduw0RyIoKxQ2prpSxjrT1Yn3v0Sg4qKai6y63ANYT++NcXx1WtkddakSro/+xj4NulKnRJGxUA1T5B4L9t \
      L/cH4Rgmr5NyZm4uwQOdsIGV6JxgeJxJzU3Po+SgCGoqzIPRHA5dytImLh0Q00nwLB16xpqbB85P4gLqkc4UvYfw+wPdmPBUZgCZfRgWCTZN \
      NYXWgxghpqxRmKg+GKENWVWkMoY2FGwMjcgWCwkScePySApKoHzYTu3miAFTD78uenZXevSNRtexj3scu9dRQQjjvj/QnDeTIvzy+dlatI2d \
      h5kVDqEbpjRvi/3ppz8HoSyRme/Rm87JHiQ38McXnpCCKtYUBO6vD07BJEvCST1XzXBykiqcce4h5j+y8g1zscJI0M2HqaC5dg27PgD++YXr \
      Cg8AE1ynxIuYcTOz9d6B+/yEBx0YeqyVa9hN7xuwNiDL1dC2D3C+ZTSzY61K6hiz7OW+Ra86H374MBZ7nx5QcNPrPS3Dss58udLlwaRVeNVf \
      bFTMZJXVvyP2DoJ5nfUxCNUWStpTgPg4FpM9mFw+Dpam8PeXBywk3zsVB3GQWJz7C/MuMKRTswv1aY1dLJ4/Af5PS5/E/WT6ucM99qJUrfY+ \
      PoQysgIUw79HscYmNVSr1iD8jcRkvw9dW+hhZuEFfV3CeQXMgMKRayhhGdXrg8kufpxa27Zcr8JMyZzBdietH8zGMCeJ92IaQm/DiwlcweJu \
      uNtmCf+88/8LzJP4m0xZb9nlF55RYRkS9zOkNLtarXk9QT0Ouux+JH6pzmV6E5IlLwXqYG8L16OvJ0c/XrbDkt+e0tlquKIf4MaDV/vBeIO4 \
      e5Ha0rdLW8TUb3fcoaknYOsU9fBOuLiy+DaN28kWUVsMW8J2ZYuWk7cl5NstKv6pkEngelsiIbkTR7dbVO2vi0zFt0A1G/0XUEsDBBQAAAAI \
      AAAAIQBXkH1eigAAAM4AAAAKAAAAb3JkZXIuanNvbo2OMQ7CMAxFrxJ5AqkDqBNcgJWFqaoik5hiGpIoSSMhxN2pwwXYvvzff/Ib8sKFMhzV \
      ADZxpQSdghKSuUswS3zBuIZK3oa0YuArW0YpI5oZpz/GBiNe2XHhHzwcOrUbpfFBT3ER7cYT2axQnc6XbVu3+w1dpuayqJ/4aD/se5kKr0sI \
      buYiBvh8AVBLAQIUAxQAAAAIAAAAIQCqi/S4LgMAAGcGAAALAAAAAAAAAAAAAACAAQAAAABfX21haW5fXy5weVBLAQIUAxQAAAAIAAAAIQAa \
      TjxU5AYAAIAQAAAIAAAAAAAAAAAAAACAAVcDAABzbW9rZS5weVBLAQIUAxQAAAAIAAAAIQCx3rTo4QMAADwIAAAPAAAAAAAAAAAAAACAAWEK \
      AABzbW9rZV9kcml2ZXIucHlQSwECFAMUAAAACAAAACEAtUkgITwGAABgEQAADgAAAAAAAAAAAAAAgAFvDgAAc21va2VfdG9yY2gucHlQSwEC \
      FAMUAAAACAAAACEAKwVxg5kKAACeHQAADQAAAAAAAAAAAAAAgAHXFAAAc21va2VfY3VweS5weVBLAQIUAxQAAAAIAAAAIQBXkH1eigAAAM4A \
      AAAKAAAAAAAAAAAAAACAAZsfAABvcmRlci5qc29uUEsFBgAAAAAGAAYAWwEAAE0gAAAAAA== \
      > /opt/pip-gpu/smoke-test.pyz.txt \
 && base64 -d /opt/pip-gpu/smoke-test.pyz.txt > /opt/pip-gpu/smoke-test.pyz \
 && rm /opt/pip-gpu/smoke-test.pyz.txt \
 && python3 -B /opt/pip-gpu/smoke-test.pyz --no-gpu
