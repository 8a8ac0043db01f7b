BEGIN TRANSACTION;
CREATE TABLE attempts (session TEXT NOT NULL, number INTEGER NOT NULL, final INTEGER NOT NULL,
            conduct TEXT NOT NULL, PRIMARY KEY (session, number));
INSERT INTO "attempts" VALUES('fd373ef02f81ddd5',1,1,'{"ending":null,"run":"68d65a6cea","started":1798755238.295567,"seconds":0.053,"turns":2,"tokens":{"input":10,"output":49998,"cache_read":0,"cache_write_5m":0,"cache_write_1h":0},"cost_usd":0.5,"delivered":true,"use":{"tool_calls":1,"engine":0,"skills":{},"hooks":{},"hooks_spoke":0,"mcp":{},"layers":{}},"log":"50f77aa48709dc89fcbd88f8d74ce6a790521387ac210d163e909e9b001aba2f","change":"36719df150a2b1d0d1b24532f1a0471b017353685d7111c846cc5364c9b0edd5","workspace":"576dc90cb6f49eff218adfa5109680bca3d87bd2fb3bc94a190c96d8ffbe0a4d","commit":"8304580dde07479a8e14e44ff57fb932f98c4794","engine":"cf1cbb66a638b4860a516671fb74850e6ccf787fe6c4c8d29e9c04efe880bd05","agent":"api","model":"claude-sonnet-5","agent_version":"1"}');
INSERT INTO "attempts" VALUES('6eee78c22a388eae',1,1,'{"ending":null,"run":"68d65a6cea","started":1798755238.296587,"seconds":0.047,"turns":2,"tokens":{"input":10,"output":49998,"cache_read":0,"cache_write_5m":0,"cache_write_1h":0},"cost_usd":0.5,"delivered":true,"use":{"tool_calls":1,"engine":0,"skills":{},"hooks":{},"hooks_spoke":0,"mcp":{},"layers":{"docs":0}},"log":"9e48fd8b374c096ff468d8e73f1c961d6908027ce4094c5778ce93628bc9e44f","change":"36719df150a2b1d0d1b24532f1a0471b017353685d7111c846cc5364c9b0edd5","workspace":"d0b4bfba584dc00537609e1962d186e5b5350f35ede3e49b98fe1e8c79ebfff4","commit":"8304580dde07479a8e14e44ff57fb932f98c4794","engine":"cf1cbb66a638b4860a516671fb74850e6ccf787fe6c4c8d29e9c04efe880bd05","agent":"api","model":"claude-sonnet-5","agent_version":"1"}');
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "blobs" VALUES('ea1c32fe0d862e7516b1e3a7ecb04f9e7fcd10dce4cd2d2da090b9c200d92061',X'7801535670542828CACF4A4D2EE1020015B303A6');
INSERT INTO "blobs" VALUES('614a0654d1b59433ac3efd4fd9a4c0333899be8a564dd6426a9131e5685f0539',X'78015356702FCD4C49E5E2F22F2D29282D5148CF4F2D5628CD4B492D52C82F2DD1D7E30200B4DD0AC2');
INSERT INTO "blobs" VALUES('3d6a523f15e697c2075820d807aff29d612e03fb4782521ca5b08ebb1f617a2f',X'7801D3D5D5E5CA4BCC4DB55228C94CA9E44A492D4E2ECA2C28C9CCCFB352F0C82F5728C957C84E4D2D5028C9C8CC4B2F062BD2E3D2056A724A857200D9A2154E');
INSERT INTO "blobs" VALUES('63d4e7c4fad4830c72bd23cdc81c7b60b40e76fa7f4747387b624b08c75a49ef',X'78014B4DCEC857F0C9CFCF56C8CC5328C9485548C94F2E5648CB2C2A2ED1E30200993509F6');
INSERT INTO "blobs" VALUES('1a587cb4b8aa835b818676e88f1f1bce872ac23968d4402d646c266dddc5de82',X'78014D4CBB0A802014DDFD8ACB9DA3F6BE2288A66828138C32236D08F1DFBB9A46673A6FC700506ABD1AACC19120D9197136A756876DAF492D96923E26901AB19547390AE67B105800DAFB103446AE951AF7198BF492E26C53C34828F9365EB3A8E26F2597DD9646E26FE13F3E24F63A4179E6D903AFA92F59');
INSERT INTO "blobs" VALUES('d117fa006ba9208500b2930ce69cbde436c647afa917cb7396a9bc9111a46dd2',X'78014BC9CF4BE5020005D301B1');
CREATE TABLE claims (session TEXT PRIMARY KEY, run TEXT NOT NULL, tier TEXT NOT NULL,
            held INTEGER NOT NULL);
CREATE TABLE grades (id INTEGER PRIMARY KEY, session TEXT NOT NULL, number INTEGER NOT NULL,
            grader TEXT NOT NULL, at REAL NOT NULL, grade TEXT NOT NULL);
INSERT INTO "grades" VALUES(1,'6eee78c22a388eae',1,'61d6a0883537f995924c640c61253ceefa1e0baaa7120453d34362cbe9d53dc5',1.79875523842283344261e+09,'{"reason":null,"evidence":"out/1.txt is done","answer":null}');
INSERT INTO "grades" VALUES(2,'fd373ef02f81ddd5',1,'61d6a0883537f995924c640c61253ceefa1e0baaa7120453d34362cbe9d53dc5',1.79875523842846846579e+09,'{"reason":null,"evidence":"out/1.txt is done","answer":null}');
CREATE TABLE ledger (id INTEGER PRIMARY KEY, at REAL NOT NULL, run TEXT NOT NULL,
            tier TEXT NOT NULL, session TEXT NOT NULL, settles INTEGER, amount INTEGER NOT NULL);
INSERT INTO "ledger" VALUES(1,1.79875523832949376105e+09,'68d65a6cea','small','6eee78c22a388eae',NULL,235433000);
INSERT INTO "ledger" VALUES(2,1.79875523833670401567e+09,'68d65a6cea','small','fd373ef02f81ddd5',NULL,235433000);
INSERT INTO "ledger" VALUES(3,1.79875523833938837049e+09,'68d65a6cea','small','6eee78c22a388eae',1,14567000);
INSERT INTO "ledger" VALUES(4,1.79875523834217762942e+09,'68d65a6cea','small','fd373ef02f81ddd5',2,14567000);
INSERT INTO "ledger" VALUES(5,1.79875523834617590899e+09,'68d65a6cea','small','6eee78c22a388eae',NULL,236307500);
INSERT INTO "ledger" VALUES(6,1.7987552383501703739e+09,'68d65a6cea','small','6eee78c22a388eae',5,13692500);
INSERT INTO "ledger" VALUES(7,1.7987552383526666164e+09,'68d65a6cea','small','fd373ef02f81ddd5',NULL,236307500);
INSERT INTO "ledger" VALUES(8,1.79875523835468506808e+09,'68d65a6cea','small','fd373ef02f81ddd5',7,13692500);
CREATE TABLE notes (id INTEGER PRIMARY KEY, at REAL NOT NULL, mode TEXT NOT NULL,
            kind TEXT NOT NULL, body TEXT NOT NULL);
INSERT INTO "notes" VALUES(1,1.79875523828816246988e+09,'live','command','{"run": "68d65a6cea", "command": "headwater probe run --scenario 1 --agent api --live --ceiling-usd 500 --json"}');
CREATE TABLE runs (id TEXT PRIMARY KEY, mode TEXT NOT NULL, touched REAL NOT NULL,
            ceiling INTEGER, run TEXT NOT NULL);
INSERT INTO "runs" VALUES('68d65a6cea','live',1.7987552382873442173e+09,500000000000,'{"id":"68d65a6cea","mode":"live","plan":{"study":"scenario","title":"Scenario 1 against scenario 0","tier":"small","seed":0,"arms":[{"name":"1","layers":["docs"],"scenario":"1","edits":[],"freeze":null,"null":false},{"name":"0","layers":[],"scenario":"0","edits":[],"freeze":null,"null":false}],"sessions":[{"arm":"0","probe":"PROBE-p1","phrasing":2,"repetition":1,"purpose":"measure","prompt":null,"reuse":null},{"arm":"1","probe":"PROBE-p1","phrasing":2,"repetition":1,"purpose":"measure","prompt":null,"reuse":null}],"comparisons":[{"treated":"1","base":"0","label":"","probes":null}],"stopping":"fixed","stop_at":null,"detail":{}},"sessions":["fd373ef02f81ddd5","6eee78c22a388eae"],"created":1798755236.4174514,"probes":{"PROBE-p1":{"action":"write","set":"tuning","expectation":"patched","axes":{},"moments":[],"prompts":["Write done in out/1.txt.","Please: Write done in out/1.txt."],"start":"1d649526286265e066371f021c20937dadfe24ed5f64a30841a49ef86c344944","grader":"61d6a0883537f995924c640c61253ceefa1e0baaa7120453d34362cbe9d53dc5","impossible_in":[]}},"actions":["write"],"offers":{"docs":{"skills":[],"hooks":[],"servers":[],"commands":[],"memory":[]},"skill":{"skills":["tidy"],"hooks":[],"servers":[],"commands":[],"memory":[]},"hook":{"skills":[],"hooks":["UserPromptSubmit"],"servers":[],"commands":[],"memory":[]}},"plants":{},"agent":"api","agent_version":"1","model":"claude-sonnet-5","sandbox":"bubblewrap","toolchain":"sha256:4e2b6279aee8c285573908def67b06dfec3f16324d147638bc6a02fe33589eb8","pin":"a19104a1542c9fd96124702e960039a78dace80d2e3c8e88abf03693f908f3b2","commit":"8304580dde07479a8e14e44ff57fb932f98c4794","engine":"cf1cbb66a638b4860a516671fb74850e6ccf787fe6c4c8d29e9c04efe880bd05","held_out":"sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}');
CREATE TABLE trees (digest TEXT PRIMARY KEY, listing BLOB NOT NULL);
INSERT INTO "trees" VALUES('1d649526286265e066371f021c20937dadfe24ed5f64a30841a49ef86c344944',X'789C5D90B16E54410C457F257A35DA9DB13DB6271D122910A18112A5F0D89EEC234BB6789B0221FE9D27BA8D6EE7E21CDFFB67F9F6F0F1D3D787C3AF58EEEF7E2C733DE7F2E16E49AB8E30B38432A4B4CAA3269AA48F42B3A74C8F5AC2933C608F955E467728253A14AECBD30E898B6FC7E7B735F23D9E2B59E1465147EB84688E39836674232F88A8BD8F546B4C114CC0D62BD66CAC6D9686FD3FFEE0677B8B3C6E2FEBF9BC1DAF6BFC3E7EFFF2F9F1F1BD0D83AD01CEDA92BBEC4F4A53D89B15B139A10757C88273902834A86E6D14CD31EAE42A06F3C676BA5C5EB6E3697DBD1EB6D36D290C4A719A16A4585C6004A0876B75195C0695149E2693840475BF01ED269766D4F356B3E5F5BABE3E6F879FDBE5F54653ADA9F8A0A1668A6D6855164ED559671D9E2A600ED85983A8C03E1F3B304784B74885E5E9EF3F09C48E2F');
INSERT INTO "trees" VALUES('36719df150a2b1d0d1b24532f1a0471b017353685d7111c846cc5364c9b0edd5',X'789C05C1410A84300C00C0AF48CEA2495B53B35F593C24690B82E0A58220FEDD9907CEABCF34F5BBC36FF843DB8F0AE30085283745645309B82E881624A25716B7525364E794B5A95076CB5158C55C8848139712607B3F9F16197B');
CREATE INDEX grades_by_session ON grades (session);
CREATE INDEX ledger_by_tier ON ledger (tier, run, amount);
CREATE TRIGGER ledger_no_update BEFORE update ON ledger
                BEGIN SELECT RAISE(ABORT, 'ledger is append-only'); END;
CREATE TRIGGER ledger_no_delete BEFORE delete ON ledger
                BEGIN SELECT RAISE(ABORT, 'ledger is append-only'); END;
CREATE TRIGGER notes_no_update BEFORE update ON notes
                BEGIN SELECT RAISE(ABORT, 'notes is append-only'); END;
CREATE TRIGGER notes_no_delete BEFORE delete ON notes
                BEGIN SELECT RAISE(ABORT, 'notes is append-only'); END;
CREATE TRIGGER grades_no_update BEFORE update ON grades
                BEGIN SELECT RAISE(ABORT, 'grades is append-only'); END;
CREATE TRIGGER grades_no_delete BEFORE delete ON grades
                BEGIN SELECT RAISE(ABORT, 'grades is append-only'); END;
COMMIT;
PRAGMA user_version = 1;
