"""Varied text for preparing a fast route: one part calibrates it, and another checks it against float32."""

CALIBRATION_QUERIES = [
    "who built the first lighthouse?",
    "Does vitamin D lower the risk of fractures in adults",
]
CALIBRATION_DOCUMENTS = [
    "The harbour froze in the winter of 1893, and for eleven weeks no grain reached the town. Bakers mixed "
    "barley with ground peas; the council, which had sold its reserve that autumn, was voted out in May. "
    "Historians still argue about whether the railway (finished two years later) was the cause of the "
    "recovery or only its best-known symbol.",
    "In a randomised trial of 1,204 patients with type 2 diabetes, the inhibitor reduced HbA1c by 0.8% "
    "(95% CI 0.6-1.0; p < 0.001). Phosphorylation of the receptor was unchanged in knockout mice, which "
    "suggests that T cells and macrophages respond through a separate signalling pathway.",
    "To reset the router, hold the button for 10 seconds. Then call connect(host, port=8080) and check "
    "that config.json has \"retries\": 3. You'll be charged $4.99 a month unless you cancel - it's easy!",
    "Der Zug fährt um sieben Uhr ab. El museo cierra los lunes. Река замерзает зимой. 東京は日本の首都です。",
]
CHECK_QUERIES = [
    "what is the boiling point of ethanol",
    "tenant rights when a landlord keeps the deposit",
    "Sleep deprivation impairs memory consolidation in the hippocampus.",
]
CHECK_DOCUMENTS = [
    "Glaciers move because ice deforms under its own weight, and because meltwater lets it slide over rock. "
    "The fastest advance by tens of metres a day. Where they retreat they leave ridges of gravel, called "
    "moraines, from which geologists can date earlier climates. Satellite records since 1979 show that most "
    "are thinning, although a few in the high mountains of Asia have grown.",
    "Either party may end this agreement with 30 days' written notice. Fees already paid are not refunded, "
    "except as section 7(b) provides.",
    'A hash table keeps keys in buckets, so a lookup takes O(1) time on average. She said: "Try it yourself."',
]
